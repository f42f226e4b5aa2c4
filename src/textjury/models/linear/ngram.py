"""`ngram`: a linear support vector machine on weighted word and character n-grams."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from textjury.models.base import Fit, Model, Shrink, Task
from textjury.models.linear.head import validate
from textjury.models.linear.ngram_learner import Learner, NgramSettings, Weights, saved_form, saved_subset
from textjury.models.rare import COMMON, unpack
from textjury.serialisation import Saved
from textjury.text import START, Corpus, Ragged, Vocabulary
from textjury.text.counts import SparseRows
from textjury.text.features import Features, Symbols, symbol_rows
from textjury.text.ngrams import Ngrams
from textjury.text.ragged import offsets_of
from textjury.text.scoring import Scorer
from textjury.text.weighting import weigh

_BITS_IN_A_PHRASE = 25
_MOST_CHARACTER_WORK = 1.5e9  # tokens times outputs. Above it, the characters' weights would take gigabytes


class Ngram(Model):
    learner = Learner

    @staticmethod
    def defaults(name: str, task: Task) -> NgramSettings:
        # Characters help most where words are scarce, and cost ten times as much.
        tokens = len(task.corpus.tokens.ids)
        counts = task.corpus.tokens.counts(len(task.corpus.words))
        unspaced = counts @ np.fromiter(map(len, task.corpus.words), np.int64) < 2 * tokens
        characters = bool(tokens <= min(1_500_000, _MOST_CHARACTER_WORK / task.outputs) and not unspaced)
        word_order = 2 if characters and task.mean_length < 50 else 3
        if unspaced:  # tokens are characters already, and a Thai letter says less than a Chinese character
            bits = -np.sum(counts / tokens * np.log2(counts / tokens))
            word_order = int(np.clip(round(_BITS_IN_A_PHRASE / max(bits, 1)), 3, 5))
        few_rows = len(task.corpus) < 2_000  # too few to trust class counts alone
        return NgramSettings(
            smoothing=float(np.clip(200 / task.outputs, 0.5, 2.0)),  # it would swamp a small class's counts
            supervision=0.5 if few_rows else 1.0,
            rarity=0.7 if few_rows else 0.35,
            word_order=word_order,
            character_order=5 if characters else 0,
            min_count=1 if tokens <= 300_000 else min(2 + tokens // 8_000_000, 5),
        )

    @staticmethod
    def vary(settings: NgramSettings, random: np.random.Generator) -> NgramSettings:
        return copy.replace(
            settings,
            word_order=int(random.integers(2, 5)),
            character_order=int(random.integers(3, 7)) if settings.character_order else 0,
            min_count=max(settings.min_count + int(random.integers(-1, 2)), 1 + (settings.min_count > 1)),
            smoothing=settings.smoothing * 2 ** random.uniform(-1, 1),
            supervision=random.uniform(0.3, 1.2),
            rarity=random.uniform(0, 1),
        )

    @classmethod
    def fit(cls, task: Task, settings: NgramSettings) -> Fit:
        learner = cls.learner(task, settings)
        task.progress(0.3, "validating")
        logits, record = validate(task, learner.problem, settings.penalty)
        task.progress(0.8, "fitting")
        scales = learner.scales(task.final_rows)
        weights = learner.solve(learner.problem(task.final_rows, scales), record["penalty"])
        saved = saved_form(learner.features, scales, weights, learner.common(task.final_rows))
        logits, public_logits = map(np.ascontiguousarray, np.hsplit(logits, 2))
        return Fit(saved, logits, cls.count_parameters(saved), record, public_logits)

    @staticmethod
    def count_parameters(saved: Saved) -> int:
        return len(saved.arrays["weights"]) + len(saved.arrays["biases"])

    @classmethod
    def without_rare(cls, saved: Saved) -> Saved | None:
        if COMMON not in (arrays := saved.arrays):
            return None
        model = cls(saved)
        common = unpack(arrays[COMMON], len(model.feature_weights))
        features = np.repeat(np.arange(len(common)), arrays["weights_a_feature"])
        weights = Weights(features, arrays["outputs"], arrays["weights"], model.biases)
        return saved_subset(model.features, model.feature_weights * common, weights, common)

    @classmethod
    def shrinker(cls, task: Task, fit: Fit, settings: dict[str, Any]) -> Shrink:
        from textjury.models.linear.shrinking import NgramShrinker

        return NgramShrinker(cls, cls.learner, task, fit, settings)

    def __init__(self, saved: Saved) -> None:
        vocabulary = Vocabulary.from_array(saved.array("words", np.uint8, None))
        symbols = Symbols(vocabulary, saved.array("alphabet", np.int32, None))
        ngrams = Ngrams(
            len(symbols), saved.array("pairs", np.int32, None, 2), saved.array("ends", np.int64, None, 2)
        )
        self.features = Features(symbols, ngrams)
        self.feature_weights = saved.array("feature_weights", np.float16, len(ngrams)).astype(np.float32)
        self.biases = saved.array("biases", np.float32, None)
        offsets = offsets_of(saved.array("weights_a_feature", np.uint16, len(ngrams)))
        outputs = saved.array("outputs", np.uint16, offsets[-1])
        if outputs.max(initial=0) >= len(self.biases):
            raise ValueError("a weight belongs to no class")
        self.weights = SparseRows(
            offsets, outputs, saved.array("weights", np.float16, offsets[-1]).astype(np.float32)
        )
        self._scorer = Scorer(self.features, self.feature_weights, self.weights, self.biases)

    def logits(self, corpus: Corpus) -> np.ndarray:
        return self._scorer.scores(corpus.texts)

    def text_logits(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        return self._scorer.scores(texts)

    def logits_and_public(self, saved: Saved, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """In one pass over the texts, since a feature of scale 0 is as good as gone."""
        scales = self.feature_weights
        variants = np.stack([scales, scales * unpack(saved.arrays[COMMON], len(scales))])
        logits, public = map(np.ascontiguousarray, np.hsplit(self._scorer.scores(corpus.texts, variants), 2))
        return logits, public

    def contributions(self, text: Corpus, direction: np.ndarray) -> tuple[np.ndarray, float]:
        """Each token's share of `logits @ direction` for a corpus of one text, and the rest.

        An n-gram's share is split evenly between its uses, and between the words of each use.
        """
        features, lexicon = self.features, self.features.lexicon(text)
        x = weigh(features.count(text.tokens, lexicon), self.feature_weights, features.kinds)
        by_entry = x.values * self.weights.dot_rows(x.columns, direction)
        grams = features.ngrams.find(symbol_rows(text.tokens, lexicon.word_ids).ids, features.word_order)
        length, place = np.nonzero((grams >= 0) & (grams != START))  # place p is token p - 1
        spelled = Ragged(lexicon.grams, lexicon.offsets).take(text.tokens.ids)
        used = np.concatenate([grams[length, place], spelled.ids])
        last = np.concatenate([place - 1, spelled.row_of_each_id()])
        words = np.pad(np.minimum(length + 1, place), (0, len(spelled.ids)), constant_values=1)
        used, last, words = (each[self.feature_weights[used] > 0] for each in (used, last, words))
        order = np.argsort(x.columns)
        entry = order[np.searchsorted(x.columns[order], used)]
        shares = by_entry[entry] / (np.bincount(entry)[entry] * words)
        found = np.zeros(len(text.tokens.ids))
        for back in range(len(grams)):
            np.add.at(found, last[words > back] - back, shares[words > back])
        return found, self.biases @ direction

    def vocabulary_words(self) -> list[str]:
        return self.features.symbols.vocabulary.own_words

    def to_onnx(self, inputs: Any) -> str:
        from textjury.models.linear.onnx import ngram_logits

        return ngram_logits(inputs, self.features, self.feature_weights, self.weights, self.biases)
