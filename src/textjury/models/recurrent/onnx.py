"""A recurrent classifier in ONNX. Axes: T the longest text's steps, D directions, B texts, H units."""

import numpy as np
from onnx import TensorProto

from textjury.models.recurrent.network import Network
from textjury.onnx.graph import Graph
from textjury.onnx.inputs import Rows

_GATE_ORDER = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}  # ONNX's gates, as positions among ours


def network_logits(graph: Graph, texts: Rows, network: Network) -> str:
    settings, weights, order = network.settings, network.weights, _GATE_ORDER[network.settings.cell]
    w_input, w_state, *biases = (
        np.stack(
            [np.concatenate([np.split(weights[name], len(order))[gate] for gate in order]) for name in names]
        )
        for names in zip(*settings.layer_names, strict=True)
    )
    starts, stops = graph.but_last(texts.offsets), graph.but_first(texts.offsets)
    lengths = graph.Sub(stops, starts)
    time = graph.Unsqueeze(graph.Range(0, graph.ReduceMax(lengths, keepdims=0), 1), [1])  # (T, 1)
    ids = graph.Gather(texts.ids, graph.Min(graph.Add(starts, time), graph.Sub(stops, 1)))  # (T, B)
    output, features = getattr(graph, settings.cell.upper())(  # (T, D, B, H) and (D, B, H)
        graph.Gather(graph.weights(network.vectors), ids),
        *map(graph.weights, (w_input, w_state, np.hstack(biases))),
        graph.Cast(lengths, to=TensorProto.INT32),
        results=2,
        hidden_size=settings.units,
        direction="bidirectional" if settings.bidirectional else "forward",
        **{"linear_before_reset": 1} if settings.cell == "gru" else {},
    )
    if settings.pool:
        real = graph.Unsqueeze(graph.Less(time, lengths), [1, 3])
        most = graph.ReduceMax(
            graph.Where(real, output, np.float32(-2)), [0], keepdims=0
        )  # no state is below -1
        total = graph.ReduceSum(graph.Where(real, output, np.float32(0)), [0], keepdims=0)
        mean = graph.Div(total, graph.Unsqueeze(graph.CastLike(lengths, total), [1]))
        features = graph.Concat(most, mean, axis=2)
    x = graph.Flatten(graph.Transpose(features, perm=[1, 0, 2]))
    for place, names in enumerate(settings.head_names):
        x = graph.Gemm(
            graph.Relu(x) if place else x, *(graph.weights(weights[name]) for name in names), transB=1
        )
    return x
