"""`lasso` and `ngram` in ONNX. Counts and weights stay sparse, so classes do not multiply the size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from textjury.onnx import tokenisers
from textjury.onnx.graph import Graph
from textjury.onnx.inputs import Inputs, Rows, Truncation
from textjury.text import START, UNKNOWN, Vocabulary
from textjury.text.counts import SparseRows
from textjury.text.features import Features
from textjury.text.weighting import MOST_COUNT

_CELLS_AT_ONCE = 2**20  # characters times outputs


class _Entries(NamedTuple):
    """A sparse matrix of texts by features."""

    texts: str  # (1,) how many there are
    rows: str
    features: str
    values: str


def lasso_logits(inputs: Inputs, vocabulary: Vocabulary, dense: np.ndarray, intercepts: np.ndarray) -> str:
    graph, weights = inputs.graph, csr_array(dense)
    words = inputs.words(vocabulary, Truncation())
    x = _counted(graph, [words.ids], words.offsets, len(vocabulary))
    times = _product(inputs, SparseRows(weights.indptr, weights.indices, weights.data), len(intercepts))
    logits = times(x._replace(values=graph.Log(graph.Add(x.values, 1.0))))
    return graph.Add(logits, intercepts.astype(np.float64))


def ngram_logits(
    inputs: Inputs, features: Features, feature_weights: np.ndarray, weights: SparseRows, biases: np.ndarray
) -> str:
    graph, symbols, ngrams = inputs.graph, features.symbols, features.ngrams
    words = inputs.words(symbols.vocabulary, Truncation())
    known = graph.Where(graph.Equal(words.ids, UNKNOWN), -1, words.ids)
    kinds = [(words._replace(ids=known), known)]
    if len(symbols.alphabet):
        kinds.append(_spelled(inputs, symbols.alphabet, len(symbols.vocabulary)))

    prefixes, lasts = ngrams.pairs.astype(np.int64).T
    lengths = np.ones(len(ngrams), np.int64)
    for _ in ngrams.ends:
        lengths[ngrams.symbols :] = lengths[prefixes] + 1
    scales, times = graph.weights(feature_weights), _product(inputs, weights, len(biases))
    terms = []
    for kind, (rows, openers) in enumerate(kinds):
        grams, of_kind = [rows.ids], (lasts >= len(symbols.vocabulary)) == kind
        # As in text/ngrams.py, an n-gram is the pair of a shorter one and a last symbol.
        while len(pairs := np.flatnonzero(of_kind & (lengths[ngrams.symbols :] == len(grams) + 1))):
            before = graph.Concat([-1], graph.but_last(grams[-1] if len(grams) > 1 else openers), axis=0)
            keys = graph.Add(graph.Mul(before, ngrams.symbols), rows.ids)
            found = graph.LabelEncoder(
                graph.Where(graph.Less(graph.Min(before, grams[-1]), 0), -1, keys),
                domain="ai.onnx.ml",
                keys_int64s=(prefixes[pairs] * ngrams.symbols + lasts[pairs]).tolist(),
                values_int64s=(ngrams.symbols + pairs).tolist(),
                default_int64=-1,
            )
            grams.append(found)
        x = _counted(graph, grams, rows.offsets, len(ngrams))
        uses = graph.Add(graph.Log(graph.Min(x.values, float(MOST_COUNT))), 1.0)
        values = graph.Mul(uses, graph.to_float64(graph.Gather(scales, x.features)))
        squares = graph.Mul(graph.segment_sum(graph.Mul(values, values), x.rows, x.texts), float(len(kinds)))
        values = graph.Div(values, graph.Gather(graph.Sqrt(graph.Add(squares, 1e-12)), x.rows))
        terms.append(times(x._replace(values=values)))
    return graph.Sum(*terms, biases.astype(np.float64))


def _spelled(inputs: Inputs, alphabet: np.ndarray, first_id: int) -> tuple[Rows, str]:
    """Each character's symbol, and the symbol that it is where it opens an n-gram.

    The model puts START before a word and a space after it. One space between words stands for both here.
    """
    graph, letters = inputs.graph, [chr(code) for code in alphabet]
    rows = inputs.add(tuple(letters), lambda: tokenisers.of_characters(letters), Truncation())
    symbols = inputs.translated(rows, [*range(first_id, first_id + len(letters)), -1]).ids
    starts = graph.but_last(rows.offsets)
    symbols = graph.ScatterElements(symbols, starts, graph.Expand(START, graph.Shape(starts)))
    return rows._replace(ids=symbols), graph.Where(graph.Equal(rows.ids, letters.index(" ")), START, symbols)


def _counted(graph: Graph, layers: list[str], offsets: str, width: int) -> _Entries:
    """How often each text holds each feature. A layer has a feature, or -1, for each place in the texts."""
    stops = graph.but_first(offsets)
    firsts = graph.Mul(graph.segment_ids(stops), width)
    cells = [graph.Compress(graph.Add(firsts, each), graph.GreaterOrEqual(each, 0)) for each in layers]
    distinct, _, _, counts = graph.Unique(graph.Concat(*cells, axis=0), results=4)
    return _Entries(
        graph.Shape(stops), graph.Div(distinct, width), graph.Mod(distinct, width), graph.to_float64(counts)
    )


def _product(inputs: Inputs, weights: SparseRows, outputs: int) -> Callable[[_Entries], str]:
    """A function from entries to their (texts, outputs) product with the weights."""
    graph = inputs.graph
    inputs.characters_at_once = min(inputs.characters_at_once, _CELLS_AT_ONCE // outputs)
    offsets, values = graph.constant(weights.offsets.astype(np.int32)), graph.weights(weights.values)
    columns = graph.constant(weights.columns.astype(np.min_scalar_type(outputs)))

    def times(x: _Entries) -> str:
        starts, stops = (graph.to_int64(graph.Gather(offsets, graph.Add(x.features, end))) for end in (0, 1))
        # One term for each weight of each entry's feature.
        ends = graph.CumSum(graph.Sub(stops, starts), 0)
        entry = graph.segment_ids(ends)
        weight = graph.Add(
            graph.Range(0, graph.Gather(ends, -1), 1), graph.GatherElements(graph.Sub(stops, ends), entry)
        )
        terms = graph.Mul(
            graph.GatherElements(x.values, entry), graph.to_float64(graph.GatherElements(values, weight))
        )
        cells = graph.Add(
            graph.GatherElements(graph.Mul(x.rows, outputs), entry),
            graph.to_int64(graph.GatherElements(columns, weight)),
        )
        return graph.Reshape(graph.segment_sum(terms, cells, graph.Mul(x.texts, outputs)), [-1, outputs])

    return times
