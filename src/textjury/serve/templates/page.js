// Texts and labels only ever become text nodes. The key stays in its field, and is stored nowhere.
const CLASSES_SHOWN = 5, WORDS_SHOWN = 6, FAINTEST = 0.08, PATIENCE = 400;
const $ = (id) => document.getElementById(id);
let model, pending;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// A long name may wrap after an underscore, a dot or a slash.
const name = (label) =>
  element("bdi", ...String(label).split(/(?<=[_./])/).flatMap((part) => [part, element("wbr")]));
const percent = (share) => (share > 0.999 ? ">99.9%" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;

async function ask(path, body, signal) {
  const key = $("key").value.trim();
  const headers = { "Content-Type": "application/json", ...(key && { "X-API-Key": key.replace(/[^!-~]/g, " ") }) };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(path, { ...options, headers, signal }).catch(() => {
    throw new Error("The server did not answer. Is it still running?");
  });
  if (response.ok) return response.json();
  if (response.status === 401) {
    $("locked").hidden = false;
    $("key").focus();
    throw new Error(key ? "That API key is wrong." : "This server needs its API key.");
  }
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The server answered ${response.status}.`);
}

// Runs one action at a time, so that a slow answer cannot replace a newer one.
async function act(action) {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  $("problem").hidden = true;
  $("result").ariaBusy = "true";
  const slow = setTimeout(() => ($("waiting").hidden = false), PATIENCE);
  try {
    await action(signal);
  } catch (error) {
    if (signal.aborted) return;
    $("problem").textContent = error.message;
    $("problem").hidden = false;
  } finally {
    clearTimeout(slow);
  }
  $("waiting").hidden = true;
  $("result").ariaBusy = "false";
}

async function describe(signal) {
  try {
    model = await ask("model", null, signal);
    const several = model.multilabel ? ", several a text" : "";
    $("about").textContent = `· ${model.model} · ${model.classes.length} classes${several}`;
  } finally {
    const key = $("locked").hidden ? "" : ' \\\n  -H "Authorization: Bearer $TEXTJURY_API_KEY"';
    $("example").textContent =
      `curl ${new URL("predict", location)} \\\n  -H 'Content-Type: application/json'${key} \\\n  -d '{"text": "not good at all"}'`;
  }
}

// Why the answer is not simply the likeliest class.
function rule(answer, ranked) {
  const [first] = ranked, likeliest = ranked.reduce((a, b) => (b.share > a.share ? b : a));
  if (answer.reason === "unfamiliar") return "It declines texts that are unlike those it was trained on.";
  if (answer.prediction === null) return `It answers only when a class reaches ${percent(model.abstain_below)}.`;
  if (model.multilabel) {
    const stray = ranked.find(({ chosen, share, threshold }) => chosen && share < threshold);
    if (stray) return `No label reaches its threshold, so the likeliest is given: ${stray.label} needs ${percent(stray.threshold)}.`;
    const own = ranked.slice(0, CLASSES_SHOWN).map(({ label, threshold }) => `${label} ${percent(threshold)}`);
    return new Set(model.thresholds).size > 1 ? `Each label is given from its own threshold: ${own.join(", ")}.`
      : `A label is given from a threshold of ${percent(first.threshold)}.`;
  }
  if (ranked.length === 2 && first.threshold !== 0.5) return `The threshold for ${first.label} is ${percent(first.threshold)}.`;
  return first === likeliest ? "" : `${likeliest.label} is likelier, but ${first.label} has a lower threshold.`;
}

async function classify(signal) {
  const text = $("text").value;
  $("verdict").replaceChildren();
  $("rule").replaceChildren();
  $("result").hidden = $("evidence").hidden = true;
  const answer = await ask("predict", { text, probabilities: true }, signal);
  if (answer.run !== model?.run) await describe(signal); // the server has another run by now
  if (answer.run !== model.run) throw new Error("The server is changing its run. Try again.");
  const chosen = [answer.prediction ?? []].flat();
  const declined = answer.reason === "unfamiliar" ? "Unlike any training text" : "Too unsure to say";
  const none = answer.prediction === null ? declined : "No label applies";
  $("verdict").replaceChildren(...(chosen.length ? chosen.flatMap((label) => [", ", name(label)]).slice(1) : [none]));

  // A threshold can choose a class that is not the likeliest, so the chosen ones come first.
  const ranked = model.classes
    .map((label, place) => ({
      label, share: answer.probabilities[place], threshold: model.thresholds[place], chosen: chosen.includes(label),
    }))
    .sort((a, b) => b.chosen - a.chosen || b.share - a.share);
  $("rule").textContent = rule(answer, ranked);
  const shown = Math.max(CLASSES_SHOWN, chosen.length), others = ranked.slice(shown);
  const buttons = ranked.slice(0, shown).map(({ label, share, chosen }) => {
    const bar = element("i");
    const button = element("button", name(label), bar, element("span", percent(share)), element("u", "Why?"));
    bar.style.setProperty("--share", share);
    button.classList.toggle("chosen", chosen);
    button.onclick = () => act((signal) => explain(text, label, button, signal));
    return button;
  });
  $("classes").replaceChildren(...buttons);
  $("others").hidden = !others.length;
  $("other").replaceChildren(new Option("Choose a class", ""),
    ...others.map(({ label, share }, place) => new Option(`${label} (${percent(share)})`, place)));
  $("other").onchange = ({ target }) =>
    target.value && act((signal) => explain(text, others[target.value].label, null, signal));
  $("result").hidden = false;
  await explain(text, ranked[0].label, buttons[0], signal);
}

async function explain(text, label, pressed, signal) {
  const shown = model.run;
  const found = await ask("explain", { text, label }, signal).catch(async (error) => {
    await describe(signal); // another run may lack this class
    if (model.run === shown) throw error;
  });
  if (found?.run !== shown) return classify(signal);
  for (const button of $("classes").children) button.ariaPressed = String(button === pressed);
  if (pressed) $("other").value = "";
  const totals = new Map(); // a word that occurs twice is listed once
  for (const { word, contribution } of found.words) {
    const total = totals.get(word.toLowerCase()) ?? { word, contribution: 0 };
    totals.set(word.toLowerCase(), { word: total.word, contribution: total.contribution + contribution });
  }
  const strongest = [...totals.values()]
    .filter((word) => word.contribution)
    .sort((a, b) => Math.abs(b.contribution) - Math.abs(a.contribution));
  const largest = found.words.reduce((most, word) => Math.max(most, Math.abs(word.contribution)), 0) || 1;

  const characters = Array.from(text), marked = new DocumentFragment(); // the server counts code points
  let at = 0;
  for (const { start, end, contribution } of found.words) {
    if (start < at || Math.abs(contribution) < FAINTEST * largest) continue;
    const mark = element("mark", characters.slice(start, end).join(""));
    mark.className = contribution > 0 ? "for" : "against";
    mark.title = signed(contribution);
    mark.style.setProperty("--share", Math.abs(contribution) / largest);
    marked.append(characters.slice(at, start).join(""), mark);
    at = end;
  }
  marked.append(characters.slice(at).join(""));
  $("marked").replaceChildren(marked);
  $("explained").replaceChildren(name(found.label));
  $("strongest").replaceChildren(...strongest.slice(0, WORDS_SHOWN).map(({ word, contribution }) =>
    element("tr", element("td", element("bdi", word)), element("td", signed(contribution)))));
  $("marked").hidden = !text;
  $("strongest").parentElement.hidden = !strongest.length;
  $("method").textContent = !strongest.length ? "No word here counts either way, so this is the model's prior guess."
    : found.exact ? "Each figure is the word's exact share of the model's score."
    : "A network's part in each figure is how far its score falls when the word is deleted.";
  $("evidence").hidden = false;
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  act(classify);
};
$("key").onkeydown = (event) => {
  if (event.key !== "Enter" || $("text").value) return;
  event.preventDefault();
  act((signal) => describe(signal).then(() => $("text").focus()));
};
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("form").requestSubmit();
};
act(describe);
