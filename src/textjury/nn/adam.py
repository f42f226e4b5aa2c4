"""AdamW with clipping, for dense and sparse gradients alike: on a kernel, or else torch's fused update.

torch.optim's classes import the compiler stack, which takes longer than training a small network, and none
of them mixes dense weights with a table of which a batch touches a few rows.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from textjury.kernels import adam as on_arrays
from textjury.kernels.adam import BETA1, BETA2, EPSILON, Gradient
from textjury.nn.autograd import runs_on_kernels
from textjury.nn.threads import torch_workers


class Adam:
    def __init__(
        self,
        parameters: Iterable[Tensor],
        weight_decay: float = 0.0,
        clip: float = 0.0,
        sparse_rate: float = 1.0,
    ) -> None:
        """`sparse_rate` multiplies the learning rate of parameters with sparse gradients."""
        self.weight_decay, self.clip, self.sparse_rate = weight_decay, clip, sparse_rate
        self.parameters = [p for p in parameters if p.requires_grad]
        self.on_kernels = None
        if runs_on_kernels(*self.parameters) and all(p.is_contiguous() for p in self.parameters):
            arrays = [p.detach().numpy() for p in self.parameters]
            self.on_kernels = on_arrays.Adam(arrays, weight_decay, clip, sparse_rate)
        else:  # each parameter's weights and two moments, and its count of steps
            self.states = [(p.detach(), torch.zeros_like(p), torch.zeros_like(p)) for p in self.parameters]
            self.counts = [torch.zeros((), device=p.device) for p in self.parameters]

    def step(self, learning_rate: float) -> None:
        """Update, and clear the gradients."""
        due = []
        for number, parameter in enumerate(self.parameters):
            gradient, parameter.grad = parameter.grad, None
            if gradient is None:
                continue
            if gradient.is_sparse and gradient.dim() > gradient.sparse_dim() == 1:  # it names whole rows
                if not getattr(parameter, "grad_is_coalesced", False):
                    gradient = gradient.coalesce()
                due.append(
                    Gradient(number, gradient._values().contiguous(), gradient._indices()[0].contiguous())
                )
            else:
                due.append(Gradient(number, gradient.to_dense().contiguous()))
        if self.on_kernels:
            arrays = [
                Gradient(at, d.numpy(force=True), None if rows is None else rows.numpy())
                for at, d, rows in due
            ]
            self.on_kernels.step(arrays, learning_rate, torch_workers())
        else:
            self._step_in_torch(due, learning_rate)

    def _step_in_torch(self, due: list[Gradient], learning_rate: float) -> None:
        updates: dict[float, list[tuple[Tensor, ...]]] = {}  # by learning rate
        touched = []
        for number, gradient, rows in due:
            tensors, rate = list(self.states[number]), learning_rate
            if rows is not None:
                rate *= self.sparse_rate
                wholes, tensors = tensors, [whole.index_select(0, rows) for whole in tensors]
                touched += [(whole, rows, part) for whole, part in zip(wholes, tensors, strict=True)]
            updates.setdefault(rate, []).append((gradient, *tensors, self.counts[number]))
        excess = None
        if self.clip and due:
            norms = torch._foreach_norm([each.values for each in due])
            excess = (torch.linalg.vector_norm(torch.stack(norms)) / self.clip).clamp(min=1.0).float()
        for rate, group in updates.items():
            gradients, weights, means, squares, counts = map(list, zip(*group, strict=True))
            adam(
                weights, gradients, means, squares, [], counts,
                fused=True, grad_scale=excess, lr=rate, beta1=BETA1, beta2=BETA2, eps=EPSILON,
                weight_decay=self.weight_decay, decoupled_weight_decay=True, amsgrad=False, maximize=False,
            )  # fmt: skip
        for whole, rows, part in touched:
            whole.index_copy_(0, rows, part)
