// A command wraps between its words, and not at their hyphens.
const wrapWords = (element) => element.replaceChildren(...element.textContent.split(/( )/).map(
  (word) => (word === " " ? word : Object.assign(document.createElement("span"), { textContent: word }))));
document.querySelectorAll(".command").forEach(wrapWords);

const slider = document.getElementById("cut");
if (slider) {
  const stops = JSON.parse(slider.dataset.stops);
  const cursor = document.getElementById("cursor");
  const update = () => {
    const stop = stops[slider.value];
    for (const [name, text] of Object.entries(stop)) document.getElementById(`cut-${name}`).textContent = text;
    wrapWords(document.getElementById("cut-command"));
    slider.setAttribute("aria-valuetext", stop.value);
    cursor.setAttribute("transform", `translate(${stop.value * cursor.dataset.width})`);
  };
  slider.addEventListener("input", update);
  addEventListener("pageshow", update); // after Back, a browser may move the handle without an input event
  update();
}
