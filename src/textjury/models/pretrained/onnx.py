"""Pretrained encoders in ONNX."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from textjury.models.pretrained.encoder import Encoder
from textjury.models.pretrained.engine import Pooling, relative_buckets
from textjury.models.pretrained.weights import (
    POSITIONS,
    RELATIVE_BIAS,
    TOKEN_TYPES,
    WORDS,
    layer_norms,
    linears,
    padding_id,
)
from textjury.onnx import tokenisers
from textjury.onnx.graph import Graph
from textjury.onnx.inputs import Inputs, Truncation

_ENCODER_CHARACTERS_AT_ONCE = 2**13


def embeddings(
    inputs: Inputs, encoder: Encoder, layers: Sequence[int] = (-1,), weights: np.ndarray | None = None
) -> str:
    """Add what `encoder.embed` computes to the graph, and name its (texts, layers, width) float32 result."""
    graph, spec = inputs.graph, encoder.spec
    inputs.characters_at_once = min(inputs.characters_at_once, _ENCODER_CHARACTERS_AT_ONCE)
    ids, offsets = inputs.add(
        (encoder.tokenizer_json, spec.lower_case),
        lambda: tokenisers.of_encoder(encoder.tokenizer_json, spec.lower_case),
        Truncation(spec.max_length, spec.opening, spec.characters_an_end, spec.prefix),
    )
    starts, stops = (
        graph.Unsqueeze(each, [1]) for each in (graph.but_last(offsets), graph.but_first(offsets))
    )
    steps = graph.Add(starts, graph.Range(0, graph.ReduceMax(graph.Sub(stops, starts), keepdims=0), 1))
    real = graph.Less(steps, stops)  # (texts, longest)
    ids = graph.Gather(ids, graph.Where(real, steps, 0))
    vectors = (_built_by_layer if encoder.network.quantised else _traced)(
        graph, encoder, layers, weights, ids, real
    )
    for place, module in enumerate(spec.modules):
        if module == "normalize":
            vectors = unit(graph, vectors)
        else:
            vectors = graph.Add(graph.MatMul(vectors, encoder.dense[place][:-1]), encoder.dense[place][-1])
            vectors = graph.Tanh(vectors) if module == "tanh" else vectors
    return vectors


def unit(graph: Graph, vectors: str) -> str:
    """Scale the last axis to unit length."""
    return graph.Div(vectors, graph.Add(graph.ReduceL2(vectors, [-1]), np.float32(1e-12)))


def encoder_logits(inputs: Inputs, model: Any) -> str:
    graph = inputs.graph
    vectors = graph.Squeeze(embeddings(inputs, model.encoder), [1])
    return graph.to_float64(graph.Gemm(vectors, model.weights, model.biases))


def _built_by_layer(
    graph: Graph, encoder: Encoder, layers: Sequence[int], weights: Any, ids: str, real: str
) -> str:
    """The pooled states of an architecture that the engine runs. This needs no torch."""
    wanted = [layer % (encoder.layers + 1) for layer in layers]
    places = graph.Range(0, graph.Gather(graph.Shape(ids), 1), 1)  # (longest,)
    states = list(itertools.islice(_hidden_states(graph, encoder, ids, real, places), max(wanted) + 1))
    pooled = [
        _pool(
            graph, states[layer], real, places, encoder.spec.pooling, None if weights is None else weights[at]
        )
        for at, layer in enumerate(wanted)
    ]
    return graph.Concat(*pooled, axis=1)


def _hidden_states(graph: Graph, encoder: Encoder, ids: str, real: str, places: str) -> Iterator[str]:
    """(texts, longest, width) after the embeddings, and after each layer."""
    config, tensors = encoder.network.config, encoder.network.float_weights()
    heads, width = config["num_attention_heads"], config["hidden_size"]
    norms, products = layer_norms(config), iter([name for each in linears(config) for name in each.modules])

    # Half precision loses far less than the rounding to 8 bits already has.
    def look_up(name: str, rows: str) -> str:
        return graph.Cast(graph.Gather(tensors[name].astype(np.float16), rows), to=TensorProto.FLOAT)

    def linear(x: str) -> str:
        name = next(products)
        matrix = graph.Cast(tensors[f"{name}.weight"].T.astype(np.float16), to=TensorProto.FLOAT)
        return graph.Add(graph.MatMul(x, matrix), tensors[f"{name}.bias"])

    def norm(x: str) -> str:
        name, epsilon = next(norms), float(config.get("layer_norm_eps", 1e-12))
        return graph.LayerNormalization(
            x, tensors[f"{name}.weight"], tensors[f"{name}.bias"], epsilon=epsilon
        )

    def by_head(x: str, order: list[int]) -> str:
        return graph.Transpose(graph.Reshape(x, [0, 0, heads, width // heads]), perm=order)

    positions = places
    if (padding := padding_id(config)) >= 0:  # positions count on from the padding id, and skip its tokens
        counted = graph.to_int64(graph.Not(graph.Equal(ids, padding)))
        positions = graph.Add(graph.Mul(graph.CumSum(counted, 1), counted), padding)
    x = graph.Add(look_up(f"{WORDS}.weight", ids), look_up(POSITIONS, positions))
    bias = graph.Unsqueeze(graph.Where(real, np.float32(0), np.float32(-1e30)), [1, 2])  # (texts, 1, 1, keys)
    if RELATIVE_BIAS in tensors:
        reach = encoder.spec.max_length
        offsets = graph.Add(graph.Sub(graph.Unsqueeze(places, [1]), places), reach)  # (queries, keys)
        bias = graph.Add(
            bias, graph.Gather(tensors[RELATIVE_BIAS][relative_buckets(reach)].T, offsets, axis=1)
        )
    else:
        x = graph.Add(x, tensors[TOKEN_TYPES][0])
    yield (x := norm(x))
    for _ in range(encoder.layers):
        query, key, value = (
            by_head(linear(x), order) for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = graph.Mul(graph.MatMul(query, key), np.float32(1 / math.sqrt(width // heads)))
        context = graph.MatMul(graph.Softmax(graph.Add(scores, bias), axis=-1), value)
        x = norm(
            graph.Add(x, linear(graph.Reshape(graph.Transpose(context, perm=[0, 2, 1, 3]), [0, 0, width])))
        )
        hidden = linear(x)
        gate = graph.Add(graph.Erf(graph.Div(hidden, np.float32(math.sqrt(2)))), np.float32(1))
        yield (x := norm(graph.Add(x, linear(graph.Mul(graph.Mul(hidden, gate), np.float32(0.5))))))


def _pool(graph: Graph, states: str, real: str, places: str, pooling: Pooling, weights: Any) -> str:
    """(texts, 1, width)"""
    shares = graph.Cast(real, to=TensorProto.FLOAT)
    if weights is not None and weights.any():
        shares = graph.Mul(shares, graph.Gather(weights.astype(np.float32), places))
    elif pooling == "max":
        return graph.ReduceMax(graph.Where(graph.Unsqueeze(real, [2]), states, np.float32(-np.inf)), [1])
    elif pooling != "mean":
        place = 0 if pooling == "cls" else graph.Sub(graph.ReduceSum(graph.to_int64(real), [1]), 1)
        shares = graph.Where(graph.Equal(places, place), shares, np.float32(0))
    shares = graph.Div(shares, graph.Max(graph.ReduceSum(shares, [1]), np.float32(1e-30)))
    return graph.MatMul(graph.Unsqueeze(shares, [1]), states)


def _traced(graph: Graph, encoder: Encoder, layers: Sequence[int], weights: Any, ids: str, real: str) -> str:
    """The pooled states of any architecture, traced from transformers."""
    module = encoder.network.module()
    import torch

    from textjury.onnx.tracing import ANY, traced

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
            return self.module(ids, real, layers, encoder.spec.pooling, weights)

    example = torch.ones(3, 7, dtype=torch.int64), torch.arange(7) < torch.tensor([[7], [4], [2]])
    return traced(graph, Pooled(), example, [{0: ANY, 1: ANY}] * 2)(ids, real)
