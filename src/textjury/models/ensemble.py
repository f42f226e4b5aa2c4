"""What the networks trained from scratch share on any back end: settings, batches, and one member a fold."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import msgspec
import numpy as np

from textjury.data.splits import Fold
from textjury.errors import InputError
from textjury.io.vectors import WordVectors, read_vectors, vector_width
from textjury.models import embeddings, rare_networks
from textjury.models.base import Count, Fit, Model, NonNegative, Positive, Settings, Share, Shrink, Task
from textjury.models.members import EMBEDDING
from textjury.models.shrinking_networks import shrink_ensemble
from textjury.models.supervision import Objective, bucket_by_length, oversample
from textjury.serialisation import Saved
from textjury.text import UNKNOWN, Corpus, Ragged, Vocabulary, tokenise
from textjury.text.ragged import offsets_of
from textjury.text.subwords import Subwords
from textjury.text.vocabulary import RESERVED
from textjury.training_loop import History, Recipe

if TYPE_CHECKING:
    from textjury.onnx.inputs import Inputs, Rows

_VECTOR_SCALE = 0.4
_MAX_PADDED_TOKENS = 2**17
_NEIGHBOURS = 8

type Weights = dict[str, np.ndarray]  # by the names in torch's state_dict


class NetworkSettings(Settings, frozen=True):
    """The defaults are the classic recipe."""

    tokeniser: Literal["words", "bpe", "wordpiece", "unigram"] = "words"
    vocabulary: Count = 10_000
    min_count: Count = 1
    punctuation: bool = False
    max_length: Count = 200
    truncation: Literal["front", "back"] = "front"
    embedding: Count = 32
    vectors: str | None = None  # a file of word vectors, whose width then replaces `embedding`
    head_start: NonNegative = 0.0  # the scale of the PPMI-SVD vectors in the initial embedding
    sparse_updates: bool = False  # update only the words of each batch
    sparse_rate: NonNegative = 1.0  # multiplies the learning rate of those words
    word_dropout: Share = 0.0
    dropout: Share = 0.0  # before the output layer
    repeat_rare: bool = False  # show the rows of rare classes several times an epoch
    batch_size: Count = 128
    epochs: Count = 15
    patience: Count = 2
    forgive_confidence: bool = False  # stop early on the loss at the best temperature
    learning_rate: Positive = 1e-3
    schedule: Literal["constant", "linear"] = "constant"
    clip: NonNegative = 1.0
    weight_decay: NonNegative = 0.0


def encode(corpus: Corpus, vocabulary: Vocabulary | Subwords, settings: NetworkSettings) -> Ragged:
    return vocabulary.encode(corpus).truncate(settings.max_length, settings.truncation)


def ids_per_word(vocabulary: Any, corpus: Corpus) -> np.ndarray:
    """For each distinct token: 0 if a network skips it, and more than 1 if it is cut into subwords."""
    places = np.arange(len(corpus.words) + 1)
    one_a_row = Corpus(corpus.texts, corpus.words, Ragged(places[:-1].astype(np.int32), places))
    return vocabulary.encode(one_a_row).lengths - 1  # each row opens with the start token


def modern_recipe(task: Task) -> dict[str, Any]:
    """Settings for every network outside the classic recipe, from the size of the data."""
    rows, tokens = len(task.folds[0].train), len(task.corpus.tokens.ids)
    batch_size = 64 if rows > 15_000 and task.mean_length < 50 else 32 if rows > 200 else 8
    # Few rows need more passes to make enough steps; many tokens allow only a few.
    wanted = min(max(300 * batch_size / rows, 4), 15)
    affordable = 16_000_000 / (len(task.folds) * rows * (task.mean_length + 25))
    epochs = max(1, int(min(wanted, affordable)))
    return {
        "vocabulary": 50_000,
        "min_count": 1 + (tokens > 300_000) + (tokens > 3_000_000),
        "punctuation": True,
        "max_length": 1_000,
        "embedding": 64 if rows > 200 else 16,
        "head_start": 0.2,
        "sparse_updates": True,
        # With many rows, words learn fast enough to memorise them within an epoch.
        "sparse_rate": 1.0 if tokens < 300_000 else 0.25,
        "word_dropout": 0.1,
        "dropout": 0.3 if rows < 15_000 else 0.1,
        "repeat_rare": True,
        "batch_size": batch_size,
        "epochs": epochs,
        "patience": 3,
        "forgive_confidence": True,
        "learning_rate": 0.01,
        "schedule": "linear",
    }


@dataclass(frozen=True)
class FoldData:
    """What one member learns from."""

    task: Task
    fold: Fold
    settings: Any
    texts: Ragged  # every row's ids
    embedding: np.ndarray  # (words, width), its initial value
    random: np.random.Generator

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{field.name: getattr(self.settings, field.name) for field in fields(Recipe)})

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.task)

    @cached_property
    def valid_texts(self) -> Ragged:
        return self.texts.take(self.fold.valid)

    def batches(self, padded: bool = False) -> list[np.ndarray]:
        """An epoch's rows, with each batch's longest text first. If `padded`, that text sets the time."""
        rows, size, lengths = self.fold.train, self.settings.batch_size, self.texts.lengths
        if self.settings.repeat_rare:
            rows = oversample(rows, self.task.labels.targets)
        if padded:
            return bucket_by_length(rows, lengths, size, _MAX_PADDED_TOKENS, self.random)
        rows = self.random.permutation(rows)
        rows = rows[np.lexsort((-lengths[rows], np.arange(len(rows)) // size))]
        return [rows[first : first + size] for first in range(0, len(rows), size)]

    def validation_loss(self, logits: np.ndarray) -> float:
        return self.objective.validation_loss(logits, self.fold.valid, self.settings.forgive_confidence)


def _fold_data(
    task: Task, member: int, settings: NetworkSettings, given: WordVectors | None
) -> tuple[Vocabulary | Subwords, FoldData]:
    fold, random = task.folds[member], np.random.default_rng([task.seed, member])
    if settings.tokeniser != "words":
        vocabulary: Any = Subwords.fit(task.corpus, fold.train, settings.vocabulary, settings.tokeniser)
    else:
        vocabulary = Vocabulary.fit(
            task.corpus, fold.train, settings.vocabulary, settings.min_count, settings.punctuation
        )
    if given is not None:
        vocabulary = embeddings.extend_vocabulary(vocabulary, given, settings.vocabulary)
    texts, shape = encode(task.corpus, vocabulary, settings), (len(vocabulary), settings.embedding)
    embedding = 0.1 * random.random(shape, np.float32) - 0.05
    if given is not None:
        embedding += _VECTOR_SCALE * embeddings.from_file(vocabulary, given, settings.embedding)
    elif settings.head_start:
        embedding += settings.head_start * embeddings.ppmi_svd(texts.take(fold.train), *shape, random)
    return vocabulary, FoldData(task, fold, settings, texts, embedding, random)


def _with_vectors(task: Task, settings: NetworkSettings) -> tuple[NetworkSettings, WordVectors | None]:
    if settings.vectors is None:
        return settings, None
    if settings.tokeniser != "words":
        raise InputError(
            "Word vectors need the words tokeniser. Leave out the vectors or the tokeniser setting."
        )
    width = vector_width(settings.vectors)
    given = read_vectors(settings.vectors, set(task.corpus.lowered), embeddings.extra_words(width))
    even = width + width % 2  # attention needs pairs
    return copy.replace(settings, embedding=even, vectors=None), given


class FoldEnsemble(Model):
    """A model of several networks, one for each fold, each with its own vocabulary. Logits are averaged."""

    settings_type: ClassVar[type[NetworkSettings]]

    @classmethod
    def train(cls, data: FoldData) -> tuple[Weights, np.ndarray, int, History]:
        """One member's weights, validation logits, number of trained parameters and history."""
        raise NotImplementedError

    @staticmethod
    def thread_safe(task: Task) -> bool:
        """Whether folds can train side by side. Not in torch, where they would share one random generator."""
        return False

    @classmethod
    def fit(cls, task: Task, settings: NetworkSettings) -> Fit:
        settings, given = _with_vectors(task, settings)
        members = task.map_folds(partial(cls._fit_member, settings, given), cls.thread_safe(task))
        return Fit(
            Saved(
                {"settings": msgspec.to_builtins(settings), "members": len(members), "outputs": task.outputs},
                {name: array for member in members for name, array in member.saved.arrays.items()},
            ),
            np.concatenate([member.valid_logits for member in members]),
            sum(member.parameters for member in members),
            members[0].record | {"members": len(members)},
        )

    @classmethod
    def _fit_member(
        cls, settings: NetworkSettings, given: WordVectors | None, task: Task, member: int
    ) -> Fit:
        vocabulary, data = _fold_data(task, member, settings, given)
        weights, logits, parameters, history = cls.train(data)
        arrays = {"vocabulary": vocabulary.to_array()} | weights
        named = {f"{member}.{name}": array for name, array in arrays.items()}
        return Fit(Saved({}, named), logits, parameters, asdict(history))

    @staticmethod
    def vary(settings: NetworkSettings, random: np.random.Generator) -> NetworkSettings:
        return copy.replace(
            settings,
            epochs=max(1, round(settings.epochs * 2 ** random.uniform(-0.4, 0.6))),
            learning_rate=settings.learning_rate * 2 ** random.uniform(-1, 1),
            word_dropout=random.uniform(0, 0.3),
            dropout=random.uniform(0, 0.5),
            head_start=random.uniform(0, 0.4),
        )

    @classmethod
    def shrinker(cls, task: Task, fit: Fit, settings: dict[str, Any]) -> Shrink:
        return partial(shrink_ensemble, cls, task, fit)

    @classmethod
    def mark_rare(cls, task: Task, fit: Fit) -> Fit:
        return rare_networks.mark_rare(cls, task, fit)

    @classmethod
    def without_rare(cls, saved: Saved) -> Saved | None:
        return rare_networks.without_rare(saved)

    def __init__(self, saved: Saved) -> None:
        self.settings: Any = msgspec.convert(saved.meta["settings"], self.settings_type)
        self.saved, self.max_length = saved, self.settings.max_length
        self.vocabularies: list[Vocabulary | Subwords] = []
        for member in range(saved.meta["members"]):
            words = saved.array(f"{member}.vocabulary", np.uint8, None)
            if self.settings.tokeniser == "words":
                self.vocabularies.append(Vocabulary.from_array(words, self.settings.punctuation))
            else:
                self.vocabularies.append(Subwords.from_array(words))

    def window(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        firsts, stops, limit = corpus.tokens.offsets[:-1], corpus.tokens.offsets[1:], self.settings.max_length
        sizes = ids_per_word(self.vocabularies[0], corpus).astype(np.int32)
        before = offsets_of(sizes[corpus.tokens.ids])  # how many ids precede each token
        if self.settings.truncation == "front":
            return np.maximum(firsts, np.searchsorted(before, before[stops] - limit)), stops
        # The start token takes one place.
        return firsts, np.minimum(stops, np.searchsorted(before, before[firsts] + limit) - 1)

    def vocabulary_words(self) -> list[str]:
        return [word.lstrip("#▁") or word for word in self.vocabularies[0].words[len(RESERVED) :]]

    def nearest_words(self, words: Sequence[str]) -> dict[str, list[tuple[str, float]]]:
        """In the first member. An unknown word has none, and a word of several pieces is their mean."""
        vocabulary = self.vocabularies[0]
        vectors = embeddings.unit(self.saved.arrays[f"0.{EMBEDDING}"])
        found: dict[str, list[tuple[str, float]]] = {word: [] for word in words}
        for word in words:
            if own := [int(each) for each in vocabulary.encode(tokenise([word])).ids if each > UNKNOWN]:
                cosines = vectors @ embeddings.unit(vectors[own].sum(axis=0))
                others = np.argsort(-cosines)
                others = others[(others > UNKNOWN) & ~np.isin(others, own)][:_NEIGHBOURS]
                found[word] = [(vocabulary.words[other], float(cosines[other])) for other in others]
        return found

    def onnx_rows(self, inputs: Inputs) -> list[Rows]:
        """Each member's ids and offsets in the graph."""
        from textjury.onnx.inputs import Truncation

        length = self.settings.max_length
        cut = Truncation(length, length * (self.settings.truncation == "back"))
        return [inputs.words(vocabulary, cut) for vocabulary in self.vocabularies]
