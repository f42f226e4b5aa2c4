"""Networks in ONNX, traced from the very modules that were trained."""

from collections.abc import Sequence

import torch
from torch import Tensor

from textjury.models.members import EMBEDDING
from textjury.onnx.graph import Graph
from textjury.onnx.inputs import Rows
from textjury.onnx.tracing import ANY, traced


class _WeightsAsInputs(torch.nn.Module):
    """Tracing takes seconds, so a family is traced once, and each member brings its own weights."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        names = list(network.state_dict())
        self.call = lambda weights, *texts: torch.func.functional_call(
            network, dict(zip(names, weights, strict=True)), texts
        )

    def forward(self, ids: Tensor, offsets: Tensor, weights: list[Tensor]) -> Tensor:
        return self.call(weights, ids, offsets)


def network_logits(graph: Graph, rows: list[Rows], networks: Sequence[torch.nn.Module]) -> str:
    first = networks[0]
    example = (
        torch.ones(11, dtype=torch.int64),
        torch.tensor([0, 2, 5, 9, 11]),
        list(first.state_dict().values()),
    )
    free = [{0: ANY} if name == EMBEDDING else None for name in first.state_dict()]
    network = traced(graph, _WeightsAsInputs(first), example, [{0: ANY}, {0: ANY}, free])
    members = [
        network(*texts, *(graph.weights(each.numpy()) for each in member.state_dict().values()))
        for texts, member in zip(rows, networks, strict=True)
    ]
    return graph.to_float64(graph.Mean(*members))
