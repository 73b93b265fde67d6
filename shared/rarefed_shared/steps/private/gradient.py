"""One step of logistic regression on all training rows, with each row's gradient clipped."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles, Indices, Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.outcomes.classes import softmax
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.private import counts
from rarefed_shared.steps.private.step import PrivateStep
from rarefed_shared.steps.sensitivity import Bound
from rarefed_shared.steps.site import SiteRows

POINT = "point"  # the tensor of (inputs + 1 × classes) at which the gradient is taken

_BLOCK_VALUES = 1 << 17


def input_blocks(
    context: Context, site: SiteRows, rows: Indices
) -> Iterator[tuple[slice, Doubles]]:
    """In 64 bits, so that a row's place in a block changes nothing that counts."""
    matrix = site.inputs(context.findings).matrix
    size = max(_BLOCK_VALUES // matrix.shape[1], 64)
    for start in range(0, len(rows), size):
        block = matrix.take(rows[start : start + size], axis=0).astype(float)
        np.copyto(block, 0, where=np.isnan(block))
        yield slice(start, start + size), block


def finite(raw: Doubles) -> Doubles:
    """Otherwise weights could be chosen that raise an error for one patient alone."""
    return np.asarray(np.nan_to_num(raw).clip(-1e6, 1e6))


class Gradient(PrivateStep):
    may_release = (leaves.NOISY_GRADIENTS,)

    kind: Literal["gradient"] = "gradient"
    steps: int
    clip: float = Field(ge=0.01, le=1e4, description="The longest that a row's gradient may be.")
    constant: float = Field(ge=0, le=1e4, description="The input that stands for the intercept.")
    rate: float

    def activity(self) -> tuple[Activity, str]:
        return "training", f"training, step {self.iteration} of {self.steps}"

    def bounds(self, context: Context) -> dict[str, Bound]:
        shape = len(context.findings.scaling or ()) + 1, context.outcome.outputs
        return {"gradient": Bound(shape, self.clip, 1)}

    def terms(
        self, context: Context, site: SiteRows, rows: Indices, tensors: Tensors
    ) -> dict[str, Doubles]:
        point, gradient = tensors[POINT], np.zeros(self.bounds(context)["gradient"].shape)
        classes, weights = context.outcome.strata(site.y)[rows], counts.weights(context, site, rows)
        limits = self.clip * site.patient_shares[rows]
        for part, x in input_blocks(context, site, rows):
            with np.errstate(all="ignore"):
                residuals = -softmax(finite(x @ point[:-1] + self.constant * point[-1]).T)
            residuals[classes[part], np.arange(len(x))] += 1
            squares = np.einsum("ij,ij->i", x, x) + self.constant**2
            lengths = np.sqrt(squares * (residuals**2).sum(axis=0)) + 1e-12
            residuals *= np.minimum(weights[part], limits[part] / lengths)
            gradient[:-1] += (residuals @ x).T
            gradient[-1] += self.constant * residuals.sum(axis=1)
        return {"gradient": gradient}
