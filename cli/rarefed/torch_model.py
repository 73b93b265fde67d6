"""An exported model as a torch module."""

import torch
from torch import nn

from rarefed_node.training.reference import module
from rarefed_shared.arrays import Floats
from rarefed_shared.model.additive import Additive, Average
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.network import Network


class Calibrated(nn.Module):
    """A whole model, from scaled inputs to logits."""

    def __init__(
        self, predictor: Network | Average, weights: Floats, calibration: Calibration
    ) -> None:
        super().__init__()
        members: list[tuple[float, Network | Additive, Floats]] = (
            predictor.members(weights)
            if isinstance(predictor, Average)
            else [(1, predictor, weights)]
        )
        self.factors = [factor * calibration.slope for factor, _, _ in members]
        self.members = nn.ModuleList(
            module(one, own) if isinstance(one, Network) else _Additive(one, own)
            for _, one, own in members
        )
        self.intercepts = nn.Parameter(torch.tensor(calibration.intercepts, dtype=torch.float32))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        scaled = (f * one(inputs) for f, one in zip(self.factors, self.members, strict=True))
        return torch.stack(list(scaled)).sum(dim=0) + self.intercepts


class _Additive(nn.Module):
    def __init__(self, additive: Additive, weights: Floats) -> None:
        super().__init__()
        self.additive = additive
        self.matrix, self.bias = (
            nn.Parameter(torch.tensor(one)) for one in additive.layer(weights)
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        bends = (inputs[:, [place]].sub(knot).relu() for place, knot in self.additive.bends)
        return torch.cat([inputs[:, self.additive.lines], *bends], dim=1) @ self.matrix + self.bias
