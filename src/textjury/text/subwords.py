"""BPE, WordPiece and Unigram. They are learned here, repeatably, and applied by `tokenizers`.

Words come from our own tokeniser, so equivalent spellings stay equivalent, and each word is cut only once.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, Literal, get_args

import msgspec
import numpy as np

from textjury.errors import InputError
from textjury.text.ragged import Ragged
from textjury.text.tokenizer import Spec, load_tokenizer
from textjury.text.tokens import Corpus
from textjury.text.vocabulary import PADDING, RESERVED, START, UNKNOWN

Kind = Literal["bpe", "wordpiece", "unigram"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_CONTINUES = "##"  # opens WordPiece's inner pieces
OPENS = "\u2581"  # opens the other kinds' words
_UNKNOWN_PIECE = "\0\0"  # spelled as no word is
_LONGEST_WORD = 100  # characters; longer words would take quadratic time to learn from
_SEEDS, _KEPT = 3, 0.8  # Unigram starts from this multiple of its size, and keeps this share each round


class Pieces(msgspec.Struct, frozen=True, dict=True):
    """A learned subword model. A piece's id is its position; one past the last means unknown."""

    kind: Kind
    pieces: list[str]
    merges: list[tuple[str, str]] = []  # BPE's, in order
    scores: list[float] = []  # Unigram's log probabilities

    @classmethod
    def learn(cls, counts: Mapping[str, int], size: int, kind: Kind) -> Pieces:
        """At most `size` pieces, from how often each word occurs."""
        if kind not in KINDS:
            raise InputError(f"There is no kind of subword called {kind!r}. Choose from: {', '.join(KINDS)}.")
        prefix = _CONTINUES if kind == "wordpiece" else ""
        alphabet, counts = _alphabet(counts, size, prefix)
        if kind == "unigram":
            return _learn_unigram(_learn_bpe(counts, alphabet, _SEEDS * size, "")[0], counts, size)
        pieces, merges = _learn_bpe(counts, alphabet, size, prefix)
        return cls(kind, pieces, merges if kind == "bpe" else [])

    @property
    def model(self) -> Spec:
        """As the model of a tokenizer.json."""
        spellings = [*self.pieces, _UNKNOWN_PIECE]
        if self.kind == "unigram":
            scored = list(zip(spellings, [*self.scores, min(self.scores, default=0.0)], strict=True))
            return {"type": "Unigram", "vocab": scored, "unk_id": len(self.pieces)}
        model = {"vocab": {piece: n for n, piece in enumerate(spellings)}, "unk_token": _UNKNOWN_PIECE}
        if self.kind == "bpe":
            return {"type": "BPE", "merges": self.merges} | model
        limits = {"continuing_subword_prefix": _CONTINUES, "max_input_chars_per_word": _LONGEST_WORD}
        return {"type": "WordPiece"} | limits | model

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer({"model": self.model})

    def cut(self, words: Iterable[str]) -> Ragged:
        """A row of ids for each word."""
        return Ragged.from_lists([self._tokenizer.encode(word).ids for word in words])

    def texts(self) -> list[str]:
        """The characters that each piece stands for."""
        return [piece.removeprefix(_CONTINUES * (self.kind == "wordpiece")) for piece in self.pieces]


def _alphabet(counts: Mapping[str, int], size: int, prefix: str) -> tuple[list[str], dict[str, int]]:
    """The commonest single characters, and the words that they spell."""
    spellings = {
        word: [word[0], *(prefix + character for character in word[1:])]
        for word, count in counts.items()
        if count and 0 < len(word) <= _LONGEST_WORD and "\0" not in word
    }
    uses: Counter[str] = Counter()
    for word, symbols in spellings.items():
        for symbol in symbols:
            uses[symbol] += counts[word]
            if prefix:  # every character gets a piece in its opening form too
                uses[symbol[-1]] += counts[word]
    kept = set(sorted(uses, key=lambda symbol: (-uses[symbol], len(symbol), symbol))[:size])
    return sorted(kept), {
        word: counts[word] for word in sorted(spellings) if kept.issuperset(spellings[word])
    }


def _learn_bpe(
    counts: Mapping[str, int], alphabet: list[str], size: int, prefix: str
) -> tuple[list[str], list[tuple[str, str]]]:
    """Byte-pair encoding: merge the commonest pair until there are `size` pieces. Ties go to older pieces."""
    pieces, merges = list(alphabet), []
    ids = {piece: position for position, piece in enumerate(pieces)}
    words = [[ids[word[0]], *(ids[prefix + character] for character in word[1:])] for word in counts]
    weights = list(counts.values())
    uses: defaultdict[tuple[int, int], int] = defaultdict(int)
    holders = defaultdict(list)  # a pair's words, some of which may have lost it since
    for number, word in enumerate(words):
        for pair in pairwise(word):
            uses[pair] += weights[number]
            holders[pair].append(number)
    queue = sorted((-count, pair) for pair, count in uses.items())
    while queue and len(pieces) < size and -queue[0][0] >= 2:
        priority, pair = heapq.heappop(queue)
        if -priority != uses[pair]:  # out of date
            heapq.heappush(queue, (-uses[pair], pair))
            continue
        left, right = pair
        merges.append((pieces[left], pieces[right]))
        spelling = pieces[left] + pieces[right].removeprefix(prefix)
        if (new := ids.setdefault(spelling, len(pieces))) == len(pieces):
            pieces.append(spelling)
        formed = set()
        for number in holders.pop(pair):
            word, weight, at = words[number], weights[number], 0
            while at < len(word) - 1:
                if word[at] == left and word[at + 1] == right:
                    word[at : at + 2] = [new]
                    before = [((word[at - 1], left), (word[at - 1], new))] if at else []
                    after = [((right, other), (new, other)) for other in word[at + 1 : at + 2]]
                    for lost, gained in before + after:
                        uses[lost] -= weight
                        uses[gained] += weight
                        holders[gained].append(number)
                        formed.add(gained)
                at += 1
        uses[pair] = 0
        for each in formed:
            heapq.heappush(queue, (-uses[each], each))
    return pieces, merges


def _learn_unigram(pieces: list[str], counts: Mapping[str, int], size: int) -> Pieces:
    """Kudo's unigram model by hard EM: cut the words, count the pieces, drop those that are missed least."""
    weights = np.array(list(counts.values()), np.float64)
    uses: np.ndarray = np.ones(len(pieces))
    if not pieces:
        return Pieces("unigram", [])
    while True:
        for _ in range(2):
            cuts = Pieces("unigram", pieces, scores=np.log(uses / uses.sum()).tolist()).cut(counts)
            uses = np.bincount(cuts.ids, np.repeat(weights, cuts.lengths), len(pieces)) + 0.5
        scores = np.log(uses / uses.sum()).round(6).tolist()
        if len(pieces) <= size:
            return Pieces("unigram", pieces, scores=scores)
        known = dict(zip(pieces, scores, strict=True))
        losses = uses * [known[piece] - _score_in_parts(piece, known) for piece in pieces]
        kept = np.sort(np.argsort(-losses, kind="stable")[: max(size, int(_KEPT * len(pieces)))])
        pieces, uses = [pieces[position] for position in kept], uses[kept]


def _score_in_parts(piece: str, scores: Mapping[str, float]) -> float:
    """The best that other pieces can do in its place: minus infinity for a single character."""
    best = [0.0]  # for each beginning of the piece
    for stop in range(1, len(piece) + 1):
        starts = range(stop == len(piece), stop)
        options = (best[start] + scores.get(piece[start:stop], -math.inf) for start in starts)
        best.append(max(options, default=-math.inf))
    return best[-1]


def _marked(words: Sequence[str], kind: Kind) -> Sequence[str]:
    """Words that show where they start. A Chinese character or a comma would only become twice as long."""
    if kind == "wordpiece":
        return words
    return [OPENS + word if len(word) > 1 or (word.isascii() and word.isalnum()) else word for word in words]


class Subwords:
    """A Vocabulary whose entries are pieces of lower-case words. Ids 0 to 2 are reserved."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces = pieces
        self.words = [*RESERVED, *pieces.pieces]

    @classmethod
    def fit(
        cls, corpus: Corpus, rows: np.ndarray | None = None, size: int = 8000, kind: Kind = "bpe"
    ) -> Subwords:
        """Learn from the given rows alone. `size` counts the reserved ids."""
        tokens = corpus.tokens if rows is None else corpus.tokens.take(rows)
        counts: Counter[str] = Counter()
        uses = tokens.counts(len(corpus.words)).tolist()
        for word, count in zip(_marked(corpus.lowered, kind), uses, strict=True):
            counts[word] += count
        return cls(Pieces.learn(counts, max(size - len(RESERVED), 0), kind))

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, corpus: Corpus) -> Ragged:
        """Each text's ids, opened by START, so that no row is empty."""
        cut = self.pieces.cut(_marked(corpus.lowered, self.pieces.kind)).take(corpus.tokens.ids)
        ids = np.append(np.arange(len(RESERVED), len(self)), UNKNOWN)
        return Ragged(cut.ids, cut.offsets[corpus.tokens.offsets]).translate(ids, prefix=START)

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[position] for position in ids if position != PADDING]

    def subset(self, wanted: np.ndarray) -> tuple[Subwords, np.ndarray]:
        """The pieces that a mask wants, with those that BPE merges them from, and their positions."""
        old, names = self.pieces, set(compress(self.pieces.pieces, wanted))
        for pair in reversed(old.merges):
            names.update(pair if "".join(pair) in names else ())
        kept = [place for place, piece in enumerate(old.pieces) if piece in names]
        merges = [pair for pair in old.merges if names.issuperset([*pair, "".join(pair)])]
        scores = [old.scores[place] for place in kept] if old.scores else []
        pieces = Pieces(old.kind, [old.pieces[place] for place in kept], merges, scores)
        return Subwords(pieces), np.array(kept, np.int64)

    def to_array(self) -> np.ndarray:
        return np.frombuffer(msgspec.json.encode(self.pieces), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Subwords:
        return cls(msgspec.json.decode(array.tobytes(), type=Pieces))
