"""A torch module as part of an ONNX graph."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from textjury.errors import InexpressibleError
from textjury.onnx.graph import OPSET, Graph

ANY = torch.export.Dim.DYNAMIC


def traced(graph: Graph, module: torch.nn.Module, example: tuple, free: Sequence[Any]) -> Callable[..., str]:
    """`free` marks the axes of each input that may have any size."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the exporter reports on libraries that are not even in use
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                module.eval(), example, dynamic_shapes=tuple(free), opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InexpressibleError(f"PyTorch cannot write it in ONNX's operators ({cause[:200]})") from error
    finally:
        logging.disable(disabled)
    assert program is not None
    return graph.add_function(program.model_proto.graph)
