"""The torch engine: the definition of a training step, and the way to a GPU."""

import numpy as np
import torch
from torch import nn

from rarefed_node.training.batches import Block
from rarefed_shared.arrays import Floats
from rarefed_shared.model.network import Network
from rarefed_shared.training import ADAM_EPSILON, SMALLEST_GRADIENT, Settings


def module(network: Network, weights: Floats) -> nn.Sequential:
    """The network as a torch module, from scaled inputs to scores."""
    layers: list[nn.Module] = []
    for matrix, bias in network.layers(weights):
        linear = nn.Linear(len(matrix), len(bias), device="meta")
        linear.weight = nn.Parameter(torch.tensor(matrix.T).contiguous())
        linear.bias = nn.Parameter(torch.tensor(bias))
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class TorchEngine:
    def __init__(
        self, network: Network, weights: Floats, settings: Settings, device: str, threads: int = 1
    ) -> None:
        torch.set_num_threads(threads)  # it decides the order of additions, and so the result
        self._device = device
        self._module = module(network, weights).to(device)
        self._matrices = [p for p in self._module.parameters() if p.ndim == 2]
        self._biases = [p for p in self._module.parameters() if p.ndim == 1]
        groups: list[dict[str, object]] = [
            {"params": self._matrices},
            {"params": self._biases, "weight_decay": 0},
        ]
        self._optimizer = torch.optim.AdamW(
            groups,
            lr=settings.learning_rate,
            weight_decay=settings.weight_decay,
            eps=ADAM_EPSILON,
            fused=True,
        )
        self._shrink = settings.shrink(network.widths[1])
        self._mu = settings.mu
        self._anchors = [(p, p.detach().clone()) for p in self._module.parameters() if self._mu]

    def run(self, block: Block) -> float:
        torch.set_flush_denormal(True)  # dead units decay into denormals, which are very slow
        try:
            return self._steps(block.inputs, block.targets)
        finally:
            torch.set_flush_denormal(False)

    def _steps(self, inputs: Floats, targets: Floats) -> float:
        total = torch.zeros((), device=self._device)
        batches = (torch.from_numpy(block).to(self._device) for block in (inputs, targets))
        for x, target in zip(*batches, strict=True):
            loss = nn.functional.cross_entropy(self._module(x), target)
            total += loss.detach()
            for parameter, anchor in self._anchors:
                loss = loss + self._mu / 2 * (parameter - anchor).square().sum()
            self._optimizer.zero_grad()
            loss.backward()
            for weights in self._module.parameters():
                assert weights.grad is not None
                weights.grad = torch.nn.functional.hardshrink(weights.grad, SMALLEST_GRADIENT)
            self._optimizer.step()
            if self._shrink:
                with torch.no_grad():  # the group lasso's proximal step
                    first = self._matrices[0]
                    first.mul_((1 - self._shrink / (first.norm(dim=0) + 1e-12)).clamp(min=0))
        return float(total)

    def weights(self) -> Floats:
        parts = [*(matrix.T for matrix in self._matrices), *self._biases]
        return np.concatenate([part.detach().cpu().numpy().ravel() for part in parts])
