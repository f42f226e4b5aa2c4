"""An ONNX graph, written one operator at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from textjury.version import __version__

OPSET = 18
_OPSETS = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", 2)]
_IR_VERSION = 8  # the oldest that has those operator sets, so that older runtimes open the file
_OWN = "textjury"  # the domain of traced modules, until they are inlined


class Graph:
    """`graph.Add(a, 1)` adds a node and returns its result's name. Whatever is not a name is a constant."""

    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "classifier", [], []),
            opset_imports=[*_OPSETS, helper.make_opsetid(_OWN, 1)],
            ir_version=_IR_VERSION,
            producer_name="textjury",
            producer_version=__version__,
        )
        self._graph = self._model.graph

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*inputs: Any, results: int = 1, **attributes: Any) -> Any:
            names = [f"{operator}_{len(self._graph.node)}_{place}" for place in range(results)]
            given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            self._graph.node.append(helper.make_node(operator, given, names, **attributes))
            return names if results > 1 else names[0]

        return add

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weights(self, values: np.ndarray) -> str:
        """A constant, stored in half precision where that loses nothing."""
        if values.dtype == np.float32:
            with np.errstate(over="ignore"):
                half = values.astype(np.float16)
            if np.array_equal(half, values):
                return self.Cast(half, to=TensorProto.FLOAT)
        return self.constant(values)

    def input(self, name: str) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, [f"size_of_{name}"]))
        return name

    def output(self, name: str, value: str, kind: int, *shape: str | int) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def add_function(self, traced: onnx.GraphProto) -> Callable[..., str]:
        """Another graph as a function of its inputs, which can be called any number of times."""
        name = f"module_{len(self._model.functions)}"
        _drop_metadata(traced)
        inputs = [each.name for each in (*traced.input, *traced.initializer)]
        self._model.functions.append(
            helper.make_function(_OWN, name, inputs, [traced.output[0].name], traced.node, _OPSETS)
        )
        own = [self.weights(numpy_helper.to_array(each)) for each in traced.initializer]
        return lambda *given: getattr(self, name)(*given, *own, domain=_OWN)

    def to_float64(self, values: str) -> str:
        return self.Cast(values, to=TensorProto.DOUBLE)

    def to_int64(self, values: str) -> str:
        return self.Cast(values, to=TensorProto.INT64)

    def but_last(self, values: str) -> str:
        return self.Slice(values, [0], [-1])

    def but_first(self, values: str) -> str:
        return self.Slice(values, [1], self.Shape(values))

    def segment_sum(self, values: str, places: str, size: str, dtype: type = np.float64) -> str:
        """(size,): the sum of the values at each place."""
        return self.ScatterElements(self.Expand(dtype(0), size), places, values, reduction="add")

    def segment_ids(self, stops: str) -> str:
        """For rows that lie end to end and stop at `stops`, the row of each item. Rows may be empty."""
        size, ones = self.Add(self.Gather(stops, [-1]), 1), self.Expand(1, self.Shape(stops))
        return self.but_last(self.CumSum(self.segment_sum(ones, stops, size, np.int64), 0))

    def to_bytes(self) -> bytes:
        model = onnx.inliner.inline_local_functions(self._model)
        del model.opset_import[:]
        domains = {node.domain for node in model.graph.node}
        model.opset_import.extend(each for each in _OPSETS if each.domain in domains)
        return model.SerializeToString()

    def size(self) -> int:
        return sum(len(each.raw_data) for each in self._graph.initializer)


def _drop_metadata(graph: onnx.GraphProto) -> None:
    """The tracer's metadata holds stack traces, and so this machine's paths."""
    for node in graph.node:
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _drop_metadata(attribute.g)
