"""A character LSTM learns the opening of Emma, and writes on at several temperatures."""

import re
import textwrap

import numpy as np
from common import arguments, panels, save, show

from textjury import lm

TEMPERATURES, SAMPLES, PHRASE = (0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.3, 1.6), 5, 3
options = arguments(
    __doc__,
    data="emma.txt",
    published="Jane Austen's Emma is Project Gutenberg's book 158, and austen-emma.txt in NLTK's gutenberg "
    "corpus. Any long text in UTF-8 will do.",
    characters=120_000,
    epochs=20,
    prompt="emma could not",
    length=2000,
    seed=0,
)

# 1. Train. The last tenth of these characters is held out.
book = options.data.read_text("utf-8")
model = lm.train(
    book[: options.characters],
    "lstm",
    lowercase=True,
    collapse_spaces=True,
    epochs=options.epochs,
    seed=options.seed,
)
held_out = model.results["held_out"]
print(
    f"{model.parameters:,} parameters reach a held-out perplexity of {held_out['perplexity']:.2f}. "
    f"Guessing by frequency gives {held_out['unigram']:.1f}, and uniformly {held_out['uniform']:.0f}."
)

# 2. Sample. The logits are divided by the temperature: under 1 the likely characters gain, over 1 the rare.
samples = {
    temperature: [
        model.generate(options.prompt, options.length, temperature=temperature, seed=seed)
        for seed in range(SAMPLES)
    ]
    for temperature in TEMPERATURES
}
for temperature, texts in samples.items():
    print(f"\nTemperature {temperature}\n{textwrap.fill(options.prompt + texts[0][:200], 110)}")


# 3. Measure the two ways to fail: saying the same again, and making words up.
def words_of(text):
    return re.findall(r"[^\W\d_]+", text.lower())


def invented(text, known):
    """The share of words that are not known. The first and the last may be cut, and are left out."""
    words = words_of(text)[1:-1]
    return sum(word not in known for word in words) / max(len(words), 1)


def repeated(text):
    """The share of three-word phrases that the text has already used."""
    words = words_of(text)
    phrases = [tuple(words[first : first + PHRASE]) for first in range(len(words) - PHRASE + 1)]
    return (len(phrases) - len(set(phrases))) / max(len(phrases), 1)


known = set(words_of(book))
invention = {key: np.mean([invented(text, known) for text in texts]) for key, texts in samples.items()}
repetition = {key: np.mean([repeated(text) for text in texts]) for key, texts in samples.items()}
passages = textwrap.wrap(" ".join(book[: options.characters].split()), options.length)
authors = np.mean([repeated(passage) for passage in passages])
show(
    f"Over {SAMPLES} samples of {options.length:,} characters",
    ["Temperature", "Repeated phrases", "Words not in the book"],
    [(key, f"{repetition[key]:.1%}", f"{invention[key]:.1%}") for key in TEMPERATURES],
)
balanced = min(TEMPERATURES, key=lambda key: repetition[key] + invention[key])
print(f"The author repeats {authors:.1%} of phrases. The two faults add up to least at {balanced}.")

figure, axes = panels()
axes.plot(TEMPERATURES, [100 * share for share in repetition.values()], ".-", label="repeated phrases")
axes.plot(TEMPERATURES, [100 * share for share in invention.values()], ".-", label="words not in the book")
axes.set(xlabel="Temperature", ylabel="%")
axes.legend()
save(figure, options.plots, "temperature")
