"""The kernels as torch operations. Derivatives of their gradients come from PyTorch's own operations."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.functional import linear, pad

from textjury.kernels import cells, pooling
from textjury.kernels.memory import whole_vectors
from textjury.kernels.scan import FLOATS_OF_A_CACHE, Layout, Scan
from textjury.kernels.simd import LANES
from textjury.kernels.workers import at_most
from textjury.nn.threads import torch_workers

_FLOATS_WORTH_A_THREAD = 30_000


class CellWeights(NamedTuple):
    input: Any
    state: Tensor
    input_bias: Any = None
    state_bias: Any = None


def can_scan(*tensors: Tensor) -> bool:
    """Whether `scan` applies. Tracers and compilers cannot see into it."""
    return (
        all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch.is_autocast_enabled("cpu")
    )


def runs_on_kernels(*tensors: Tensor) -> bool:
    return can_scan(*tensors) and not _transformed()


def _transformed() -> bool:
    """Under torch.func or forward-mode differentiation."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _needs_plain_backward(d_results: Iterable[Tensor | None]) -> bool:
    """Whether a backward pass is itself differentiated, or batched as by `jacobian(vectorize=True)`."""
    batched = any(d is not None and torch._C._functorch.is_legacy_batchedtensor(d) for d in d_results)
    return torch.is_grad_enabled() or batched or _transformed()


def _plain_backward(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Any], needed: Sequence[bool], d_results: Any
) -> list[Tensor | None]:
    """Gradients by running the forward pass again, as `function` of torch's operations."""
    with torch.enable_grad():
        # Views keep the inputs apart, where one tensor is given twice or another was computed from it.
        inputs = [each if each is None else each.view_as(each) for each in inputs]
        pairs = [pair for pair in zip(function(*inputs), d_results, strict=False) if pair[1] is not None]
    results, d_results = zip(*pairs, strict=True)
    wanted = [each for each, need in zip(inputs, needed, strict=True) if need]
    found = iter(
        torch.autograd.grad(
            results, wanted, d_results, create_graph=torch.is_grad_enabled(), allow_unused=True
        )
    )
    return [next(found) if need else None for need in needed]


def scan(
    mode: str, directions: Sequence[CellWeights], source: Tensor, layout: Layout, h: Any = None, c: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`Scan.forward` on tensors. The source's rows may span two axes, and then the output's do too."""
    units, inputs, steps = directions[0].state.shape[1], source.shape[-1], len(layout.reads)
    gates = cells.GATES[cells.CODES[mode]] * units
    weights = list(chain(*directions))
    for weight, shape in zip(
        weights, ((gates, inputs), (gates, units), (gates,), (gates,)) * 2, strict=False
    ):
        if weight is not None and weight.shape != shape:
            raise RuntimeError(f"Expected a weight of shape {shape}, got {tuple(weight.shape)}")
    # Torch multiplies the inputs first where rows recur, or our four gates are much padded.
    # The source's own padding may hold anything, NaN included, so it must never be multiplied.
    rows, wasteful = source.numel() // inputs, whole_vectors(units) > 1.4 * units and inputs > 8 * units
    if rows < 0.6 * steps or (mode == "LSTM" and wasteful and rows == steps > 200):
        source = linear(
            source, torch.cat(weights[::4]), None if weights[2] is None else torch.cat(weights[2::4])
        )
        weights[::2] = [None] * len(weights[::2])
        if units % LANES:
            source = pad(source.unflatten(-1, (-1, units)), (0, -units % LANES)).flatten(-2)
    call = Scan(mode, layout, weights, from_zero=h is None, workers=torch_workers())
    tensors = (source, h, c, *weights)
    if steps and _transformed():  # where torch.nn's own LSTM and its packing have no forward mode
        return _plain_scan(call, *tensors)
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
        return _Scan.apply(call, *tensors)
    return _forward(call, False, *_arrays(tensors))[0]


def _arrays(tensors: Iterable[Tensor | None]) -> list[Any]:
    return [None if tensor is None else tensor.contiguous().numpy(force=True) for tensor in tensors]


def _rows(array: Any) -> Any:
    return None if array is None else array.reshape(-1, array.shape[-1])


def _forward(call: Scan, record: bool, source: np.ndarray, h: Any, c: Any, *weights: Any) -> Any:
    output, h, c, tapes = call.forward(_rows(source), weights, h, c, record)
    if source.ndim == 3:
        output = output.reshape(*source.shape[:2], output.shape[1])
    return (torch.from_numpy(output), torch.from_numpy(h), torch.from_numpy(c)), tapes


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Scan, *tensors: Any) -> Any:
        results, tapes = _forward(call, True, *_arrays(tensors))
        ctx.set_materialize_grads(False)
        # As saved tensors, the tapes are freed by the backward pass, not only when the results are.
        ctx.save_for_backward(*tensors, *map(torch.from_numpy, tapes))
        ctx.call = call
        return results

    @staticmethod
    def backward(ctx: Any, *d_results: Any) -> tuple[Tensor | None, ...]:
        saved, call, needed = ctx.saved_tensors, ctx.call, ctx.needs_input_grad[1:]
        if len(call.layout.reads) and _needs_plain_backward(d_results):
            return None, *_plain_backward(partial(_plain_scan, call), saved[: len(needed)], needed, d_results)
        (source, _, _, *rest), (d_output, d_h, d_c) = _arrays(saved), _arrays(d_results)
        weights, tapes = rest[: -call.directions], rest[-call.directions :]
        found = call.backward(_rows(source), weights, tapes, _rows(d_output), d_h, d_c, needed[0], _add)
        found[0] = found[0].reshape(source.shape if needed[0] else 0)
        return None, *(torch.from_numpy(d) if need else None for d, need in zip(found, needed, strict=True))


def _add(total: np.ndarray, share: np.ndarray) -> np.ndarray:
    if total.size < FLOATS_OF_A_CACHE:
        return np.add(total, share, out=total)
    return torch.from_numpy(total).add_(torch.from_numpy(share)).numpy()  # on every thread


def _plain_scan(call: Scan, source: Tensor, h: Any, c: Any, *given: Any) -> Any:
    """`scan` as a loop over PyTorch's cells."""
    (offsets, reads, writes, output_rows), order, weights = call.layout, call.order, list(given)
    cell, lstm = getattr(torch, f"{call.mode.lower()}_cell"), call.mode == "LSTM"
    time = np.arange(np.diff(offsets).max())[:, None]
    real = time < np.diff(offsets)[order]  # (longest, sequences)
    if not call.inputs:  # each direction's W_ih picks its own columns
        picks = torch.eye(source.shape[-1]).unflatten(0, (call.directions, call.gates, -1))
        weights[::4] = picks[:, :, : call.units].flatten(1, 2)
    zeros, outputs, finals = source.new_zeros(call.directions, len(order), call.units), [], []
    for backward in range(call.directions):
        steps = (offsets[order + 1] - 1 - time if backward else offsets[order] + time)[real]
        states, rows = [(zeros if each is None else each)[backward, order] for each in (h, c)[: 1 + lstm]], []
        for x in source.flatten(0, -2)[reads[steps]].split(real.sum(axis=1).tolist()):
            old, own = [each[: len(x)] for each in states], weights[4 * backward : 4 * backward + 4]
            new = cell(x, old, *own) if lstm else [cell(x, old[0], *own)]
            states = [torch.cat([each, state[len(x) :]]) for each, state in zip(new, states, strict=True)]
            rows.append(new[0])
        places = torch.tensor(writes[steps])
        outputs.append(source.new_zeros(output_rows, call.units).index_copy(0, places, torch.cat(rows)))
        finals.append(torch.stack(states)[:, order.argsort()])
    output, final = torch.cat(outputs, dim=1), torch.stack(finals, dim=1)
    return output.unflatten(0, source.shape[:2]) if source.dim() == 3 else output, final[0], final[-1]


class MaxAndMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, offsets: np.ndarray) -> Tensor:
        workers, units = at_most(values.numel() // _FLOATS_WORTH_A_THREAD, torch_workers()), values.shape[1]
        pooled, argmax = pooling.pool(_arrays([values])[0], offsets, units, workers)
        ctx.arguments = offsets, units, workers, argmax
        return torch.from_numpy(pooled)

    @staticmethod
    def backward(ctx: Any, d_pooled: Any) -> tuple[Tensor, None]:
        if not _needs_plain_backward([d_pooled]):
            return torch.from_numpy(pooling.unpool(_arrays([d_pooled])[0], *ctx.arguments)), None
        offsets, units, _, argmax = ctx.arguments
        lengths = torch.tensor(np.diff(offsets))
        steps = torch.tensor(offsets[:-1, None] + argmax.astype(np.int64))
        d_values = (d_pooled[:, units:] / lengths[:, None]).repeat_interleave(lengths, dim=0)
        return d_values.scatter_add(0, steps, d_pooled[:, :units]), None
