"""Two small masked models, one of words and one of subwords, fill in blanks beside BERT."""

import gzip
import random

import numpy as np
from common import arguments, show
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from textjury import lm

PROMPTS = (
    "The capital of France is [MASK].",
    "He was one [MASK] the best players in the league.",
    "The President of the United [MASK] spoke last night.",
    "She poured the [MASK] into a cup.",
)
options = arguments(
    __doc__,
    data="brown.txt.gz",
    published="The Brown corpus (Francis and Kučera 1964) is NLTK's brown. Write one sentence a line, with "
    "spaces between its tokens. The file may be gzipped.",
    plots=False,
    words=200_000,
    vocabulary=2200,
    epochs=6,
    blanks=400,
    bert="google-bert/bert-base-uncased",
    seed=0,
)

# 1. The corpus's opening teaches. Blanks come from later sentences, which the small models never see.
with (gzip.open if options.data.suffix == ".gz" else open)(options.data, "rt", encoding="utf-8") as file:
    sentences = [line.lower().split() for line in file]
cut = np.searchsorted(np.cumsum([len(sentence) for sentence in sentences]), options.words)
text = "\n".join(" ".join(sentence) for sentence in sentences[:cut])

chance, blanks = random.Random(options.seed), []
later = [words for words in sentences[cut:] if 6 <= len(words) <= 30 and any(map(str.isalpha, words))]
if len(later) < options.blanks:
    raise SystemExit(f"Only {len(later)} sentences are left to test on. Lower --words or --blanks.")
for words in chance.sample(later, options.blanks):
    place = chance.choice([place for place, word in enumerate(words) if word.isalpha()])
    blanks.append((" ".join([*words[:place], "[MASK]", *words[place + 1 :]]), words[place]))

# 2. The small models differ only in their tokens, and have as many of each, so they are the same size.
bert = lm.load(options.bert)  # first, so that a failed download costs no training
settings = {
    "vocabulary": options.vocabulary,
    "lowercase": True,
    "epochs": options.epochs,
    "seed": options.seed,
}
models = {
    "Words": lm.train(text, "masked", tokens="words", **settings),
    "Subwords": lm.train(text, "masked", tokens="wordpiece", **settings),
    "BERT": bert,
}

# 3. A word outside a word vocabulary becomes the unknown token. Subwords spell it in pieces instead.
# Perplexity leaves unknown tokens out and is by the token, so compare each with its own baseline only.
held_out = {name: models[name].results["held_out"] for name in ("Words", "Subwords")}
unknown = {name: score["unknown"] / (score["tokens"] + score["unknown"]) for name, score in held_out.items()}
show(
    "On the held-out tenth of the training text",
    ["Tokens", "Unknown", "Perplexity", "Guessing by frequency"],
    [
        (name, f"{unknown[name]:.1%}", f"{score['perplexity']:.1f}", f"{score['unigram']:.0f}")
        for name, score in held_out.items()
    ],
)

# 4. Blanks are the same question for every model. One mask is one token, so a word that a model would
# spell in several pieces counts as a miss. Function words are those on scikit-learn's stop list.
answers = [answer for _, answer in blanks]
grammatical = np.array([answer in ENGLISH_STOP_WORDS for answer in answers])
guesses = {  # (blanks, 5)
    name: np.array([[guess.text for guess in model.fill(blank, top=5)[0]] for blank, _ in blanks])
    for name, model in models.items()
}
right = {name: guessed == np.array(answers)[:, None] for name, guessed in guesses.items()}
show(
    f"{len(blanks)} blanks in unseen sentences, {grammatical.mean():.0%} of them function words",
    ["Model", "Parameters", "Right", "In the top 5", "Function words right", "Others right"],
    [
        (
            name,
            f"{models[name].parameters:,}",
            *(
                f"{part.mean():.1%}"
                for part in (hit[:, 0], hit.any(1), hit[grammatical, 0], hit[~grammatical, 0])
            ),
        )
        for name, hit in right.items()
    ],
)
for name, guessed in guesses.items():
    timid = np.mean([guess in ENGLISH_STOP_WORDS or not guess.isalnum() for guess in guessed[:, 0]])
    print(f"{name}: {timid:.0%} of first guesses are function words or punctuation.")


def likeliest(model, prompt):
    return ", ".join(f"{guess.text} {guess.probability:.2f}" for guess in model.fill(prompt, top=2)[0])


show(
    "The two likeliest tokens",
    ["Text", *models],
    [(prompt, *(likeliest(model, prompt) for model in models.values())) for prompt in PROMPTS],
)
