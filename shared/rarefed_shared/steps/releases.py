"""All that can leave a site in a step. Approvals, the ledger and the gate go by these."""

from dataclasses import dataclass, field, replace
from typing import Self

from rarefed_shared.results import Assessment, Metrics
from rarefed_shared.sums import Layout


@dataclass(frozen=True)
class Release:
    words: str  # for the operator who approves it
    readable: str | None = None  # a field of the site's report
    apart: bool = False  # it is in the sum, but in a place of its own, and so can be read too
    summed: Layout = field(default_factory=dict, compare=False)

    def of(self, parts: Layout) -> Self:
        return replace(self, summed=parts)

    @property
    def can_be_read(self) -> bool:
        return bool(self.readable or self.apart)


def _named(kind: type[Metrics]) -> str:
    return ", ".join(name.replace("_", " ") for name in kind.figures())


FLOW = Release("its counts of rows: in all, training, test, excluded and by class", "flow")
EXCLUSIONS = Release("the rows that each criterion excludes")
STRATA = Release("which classes have any patient")
MOMENTS = Release("each column's count, gaps, mean, variance, magnitude, sign and common values")
WARNINGS = Release("warnings that name a column and a cause", "warnings")

MIN_CELL = Release("its min_cell", apart=True)
STANDINGS = Release("which of its tables of counts have a small cell", apart=True)
POOL_SIZES = Release("whether the sites with small counts have enough together")
POOL_RANKED = Release("how many of those sites have more than one class")
POOL_CHANGED = Release("whether nearly the same sites have added up their values before")

CLASSES = Release("its patients by class")
BY_CLASS = Release("each column's counts, gaps, mean and variance by class, and its mean squared")
SIDES = Release("on which side of some round numbers each column's quantiles lie")

ENOUGH = Release("whether enough patients have each class and term")
GRADIENTS = Release("the gradients of an additive model, and blurred products of its terms")
DERIVATIVES = Release("the log-likelihood of a regression, its gradient and its Hessian")

UPDATES = Release("model weights after each round, and their loss")
LOSS = Release("its loss in each round", "loss")
PROGRESS = Release(f"each round's figures on its training rows ({_named(Metrics)})", "training")
LOSSES = Release("each candidate's loss in validation, and how well it remembers its patients")
RESIDUALS = Release("observed less expected outcomes, their variance, and the spread of risk")

LINES = Release("the terms of a regression of the outcome on the risk")
WHEREABOUTS = Release("roughly where the risks lie, without outcomes")
POOLED = Release("counts by class, label and group of risk, sums of risks and errors, the AUROC")
PAIRED = Release("the differences from each given model in AUROC and Brier score")
TRACE = Release("a scrambled summary of its errors, by which two runs can be compared")
IMPORTANCE = Release("the test loss with each feature shuffled")
CALIBRATION = Release("its intercepts and thresholds", "calibration")
CONSTANT = Release("whether the model is constant", "constant")
PERFORMANCE = Release(
    f"its test figures with intervals ({_named(Assessment)}), their rows by class, the gain over "
    "its own and any given model, and curves of calibration, net benefit and risk by outcome",
    "performance",
)

NOISY_COUNTS = Release("its patients by class, and those that each criterion excludes")
NOISY_FOLLOW_UP = Release("when its patients' follow-up ended")
NOISY_COLUMNS = Release("each column's histogram, gaps, mean and variance")
NOISY_GRADIENTS = Release("the gradients of a logistic regression")
NOISY_RISKS = Release("its patients by outcome, risk and label, their errors, and the AUROC")

OF_TRAINING = (PROGRESS, IMPORTANCE, CONSTANT)  # a step that may make them does so only after it
