"""A candidate as one ONNX graph, with its tokenisers and the script that runs them."""

import runpy
import tempfile
from importlib import resources
from pathlib import Path

import numpy as np
from onnx import TensorProto

from textjury.errors import InexpressibleError
from textjury.export.parity import Checked, check
from textjury.onnx.graph import Graph
from textjury.onnx.inputs import Inputs
from textjury.run.run import Run
from textjury.run.store import plain_classes
from textjury.serialisation import to_json

_MAX_BYTES = 2_000_000_000  # protobuf's limit is 2 GiB


def onnx_files(run: Run) -> tuple[dict[str, bytes], Checked]:
    graph = Graph()
    inputs, calibration = Inputs(graph), run.candidate.calibration
    terms = [
        graph.Mul(run.model(name).to_onnx(inputs), float(weight))
        for name, weight in zip(run.candidate.parts, calibration.weights, strict=True)
    ]
    _add_outputs(graph, run, graph.Sum(*terms, calibration.biases.astype(np.float64)))
    if graph.size() > _MAX_BYTES:
        raise InexpressibleError("it is larger than the 2 GB that an ONNX file can hold")
    files, filled = inputs.files()
    settings = {
        "model": run.chosen,
        "labels": plain_classes(run),
        "multilabel": run.multilabel,
        "abstains": bool(run.candidate.decision.abstain_below),
        "characters_at_once": inputs.characters_at_once,
        "inputs": filled,
    }
    files |= {
        "model.onnx": graph.to_bytes(),
        "classifier.json": to_json(settings),
        "predict.py": (resources.files(__package__) / "templates" / "predict.py").read_bytes(),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        try:
            classifier = runpy.run_path(str(Path(folder, "predict.py")))["Classifier"](folder)
            return files, check(run, classifier.predict_proba, "onnxruntime")
        except Exception as error:
            if type(error).__module__.startswith("onnxruntime"):  # its errors share no base class
                raise InexpressibleError(f"onnxruntime cannot run it ({str(error)[:200]})") from error
            raise


def _add_outputs(graph: Graph, run: Run, logits: str) -> None:
    """The graph's outputs, as `Target` and `Decision` compute them."""
    decision, classes = run.candidate.decision, len(run.classes)

    def one_hot_argmax(values: str) -> str:
        return graph.Equal(graph.ArgMax(values, axis=1), np.arange(classes))

    if run.target.multilabel:
        probabilities = graph.Div(1.0, graph.Add(graph.Exp(graph.Neg(logits)), 1.0))
    else:
        probabilities = graph.Softmax(graph.Mul(logits, [0.0, 1.0]) if run.target.binary else logits, axis=1)
    margins = graph.Div(probabilities, np.maximum(decision.thresholds, 1e-300))
    chosen = graph.GreaterOrEqual(margins, 1.0) if run.multilabel else one_hot_argmax(margins)
    if decision.at_least_one:
        none = graph.Less(graph.ReduceMax(margins, [1]), 1.0)
        chosen = graph.Or(chosen, graph.And(none, one_hot_argmax(probabilities)))
    unsure = graph.Less(graph.ReduceMax(probabilities, [1], keepdims=0), float(decision.abstain_below))
    graph.output("probabilities", probabilities, TensorProto.DOUBLE, "texts", classes)
    graph.output("chosen", chosen, TensorProto.BOOL, "texts", classes)
    graph.output("unsure", unsure, TensorProto.BOOL, "texts")
