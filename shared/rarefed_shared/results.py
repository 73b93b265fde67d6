"""The figures that sites publish and runs report. No numeric library is needed to read them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field

from rarefed_shared.documents import Document
from rarefed_shared.notices import Absence, AbsenceCode, Note

MAX_COUNT = 10**12
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]

Margin = Annotated[
    float, Field(ge=0, description="Of the noise, under privacy: 95% are within it.")
]

# Under this many rows of the rarest class, a validation says little (Collins, Ogundimu and
# Altman, 2016).
FEW_EVENTS = 100


class Metrics(Document):
    """A figure that is undefined or withheld is null, with its cause under `reasons`."""

    loss: float | None = Field(None, description="Mean cross-entropy, equation (3).")
    accuracy: float | None = None
    f1: float | None = Field(None, description="F1 of the event, equation (5).")
    macro_f1: float | None = Field(None, description="Mean F1 over classes: the paper's F-Score.")
    auroc: float | None = Field(None, description="Beyond two classes, the mean of one-vs-rest.")
    brier: float | None = Field(None, description="Beyond two classes, summed over classes.")
    reasons: dict[Note, Note] = {}
    reason_codes: dict[Note, AbsenceCode] = {}

    @classmethod
    def figures(cls) -> list[str]:
        others = ("reasons", "reason_codes", "intervals")
        return [name for name in cls.model_fields if name not in others]

    @classmethod
    def missing(cls, why: Absence) -> Self:
        return cls(
            reasons=dict.fromkeys(cls.figures(), why.message),
            reason_codes=dict.fromkeys(cls.figures(), why.code),
        )


class Assessment(Metrics):
    """The metrics, with what a reviewer of a risk model also asks for."""

    average_precision: float | None = None
    concordance: float | None = Field(None, description="Harrell's C, for a time to an event.")
    sensitivity: float | None = None
    specificity: float | None = None
    ppv: float | None = None
    npv: float | None = None
    observed_expected: float | None = Field(None, description="Observed over expected events.")
    calibration_intercept: float | None = Field(None, description="0 is ideal; slope fixed at 1.")
    calibration_slope: float | None = Field(None, description="1 is ideal.")
    intervals: dict[Note, tuple[float, float]] = Field({}, description="95% intervals, by figure.")


class Curves(Document):
    """One class against the rest."""

    event: Note
    calibration: list[tuple[float, float, Count]] = Field(
        description="Mean risk, observed share and rows, for groups of rising risk."
    )
    decision: list[tuple[float, float, float]] = Field(
        description="A threshold, the model's net benefit, and that of treating everyone."
    )
    distribution: list[tuple[float, Count, Count]] = Field(
        description="A group's lowest risk, its other rows, and its events. It ends at the next."
    )


class Estimate(Document):
    value: float
    interval: tuple[float, float] | None = None
    p: float | None = Field(None, description="Two-sided, against no difference.")


class BetweenSites(Document):
    """A random-effects summary of the AUROCs that sites have published."""

    sites: list[str]
    auroc: float
    interval: tuple[float, float]
    new_site: tuple[float, float] | None = Field(description="Needs three sites. 95% range.")


class Group(Document):
    """How one set of risks did on one group of test rows."""

    sites: list[Note] | None = Field(None, description="Those whose rows a pooled group covers.")
    rows: Count | None = None
    class_counts: dict[Note, Count] | None = None
    count_margin: Margin = 0
    ranked_rows: Count | None = Field(
        None, description="Behind a pooled AUROC. A site with one class in the group has none."
    )
    metrics: Assessment
    curves: list[Curves] = []
    narrower: list[Group] = Field(
        [], description="Figures and curves that some of these sites could not add to."
    )
    by_construction: bool = Field(
        False,
        description="The intercept was fitted at the same sites, so observed over expected and "
        "the calibration intercept are no evidence.",
    )
    approximate: bool = Field(False, description="It is from 0.1.0, which altered small counts.")

    def holding(self, figure: str) -> Group:
        """This group, or the narrower one that has the figure or the `curves`."""
        for one in (self, *self.narrower):
            if one.curves if figure == "curves" else getattr(one.metrics, figure) is not None:
                return one
        return self


class Comparison(Group):
    """A given model's figures, on the test rows for which it has a risk."""

    model: Group = Field(description="The study's own model on those same rows.")
    difference: Estimate | None = Field(None, description="The AUROC of `model` less this one's.")
    brier_difference: Estimate | None = Field(None, description="Likewise. Lower is better.")


class Differences(NamedTuple):
    auroc: Estimate | None
    brier: Estimate | None


class Performance(Document):
    """Test figures of one site, or of several sites' rows pooled."""

    model: Group = Field(description="As each site calibrated it. At a new site, as shipped.")
    recalibrated: Group | None = Field(None, description="At a new site, as it calibrated it.")
    uncalibrated: Group | None = Field(None, description="Before any calibration.")
    local: Group | None = Field(None, description="Each site's model trained on its rows alone.")
    gain: Estimate | None = Field(None, description="The AUROC of `model` less that of `local`.")
    left_out: Group | None = Field(None, description="A model trained without the site.")
    left_out_recalibrated: Group | None = None
    subgroups: dict[Note, dict[Note, Group]] = Field({}, description="By feature, then by value.")
    comparisons: dict[Note, Comparison] = {}

    def groups(self) -> Iterator[tuple[str, Group]]:
        """All of them, each with a name for people."""
        yield from ((key.replace("_", " "), one) for key, one in self if isinstance(one, Group))
        for feature, levels in self.subgroups.items():
            yield from ((f"{feature}: {value}", one) for value, one in levels.items())
        yield from ((f"compared: {name}", one) for name, one in self.comparisons.items())

    @classmethod
    def of(
        cls,
        groups: Mapping[tuple[str, ...], Group],
        gain: Estimate | None,
        differences: Mapping[str, Differences],
    ) -> Self:
        """From groups named (key,), (feature, value), or by `compared`."""
        subgroups: dict[str, dict[str, Group]] = {}
        for (feature, *value), group in groups.items():
            if len(value) == 1:
                subgroups.setdefault(feature, {})[value[0]] = group
        comparisons = {}
        for name, (auroc, brier) in differences.items():
            theirs, ours = (groups[one] for one in compared(name))
            comparisons[name] = Comparison(
                **dict(theirs), model=ours, difference=auroc, brier_difference=brier
            )
        whole = {name[0]: group for name, group in groups.items() if len(name) == 1}
        return cls.model_validate(
            {**whole, "subgroups": subgroups, "gain": gain, "comparisons": comparisons}
        )


def compared(name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the groups of a given model, and of the study's own on the same rows."""
    return ("compared", name, "theirs"), ("compared", name, "ours")


class Flow(Document):
    """What became of a site's rows."""

    rows: Count = Field(description="Rows with an outcome.")
    training_rows: Count
    test_rows: Count
    without_outcome: Count | None = Field(description="Rows left out. Null if the count is small.")
    class_counts: dict[Note, Count] | None = Field(description="Null if any count is small.")
    excluded: tuple[Count, ...] | None = Field(
        None, max_length=100, description="By each step of the run's flow. Null if one is small."
    )


class FlowStep(Document):
    requirement: str = Field(description="A criterion, or that there is a risk or an outcome.")
    excluded: int
    remaining: int

    @classmethod
    def chain(
        cls, screened: int, requirements: Sequence[str], excluded: Sequence[int]
    ) -> list[Self]:
        return [
            cls(requirement=words, excluded=rows, remaining=(screened := screened - rows))
            for words, rows in zip(requirements, excluded, strict=True)
        ]


class CohortFlow(Document):
    """The rows of all sites together, from those that they have to those that the study used."""

    screened: int
    steps: list[FlowStep]
    sites_rounded: int = Field(description="They rounded their exclusions at random.")
    rounding_error: float = Field(description="At most the standard error of each exclusion.")
    count_margin: Margin = 0  # of each exclusion and each class


class ColumnSummary(Document):
    """A line of the baseline table: one number, boolean or category value, over all rows."""

    feature: str
    value: str | None = Field(description="For a boolean or a category: whose share `mean` is.")
    mean: float | None
    sd: float | None
    missing: float = Field(description="The share of rows with no value.")
    rounding_error: float = Field(
        0, description="At most the standard error that sites' random rounding gives its shares."
    )
    sites_left_out: int = Field(0, description="Of a number's mean: those with too few values.")
    sites_thinned: int = Field(
        0, description="Of a derived number's mean: those that set a few patients aside."
    )
    margin: Margin = 0  # of the mean
    sd_margin: Margin = 0
    missing_margin: Margin = 0


class Quartiles(Document):
    """Each is the nearest multiple of `step` to the lowest value that so many rows do not pass."""

    lower: float
    median: float
    upper: float
    step: float = Field(description="0 under privacy, where they are not rounded.")
    margins: tuple[Margin, Margin, Margin] = (0, 0, 0)


class GroupSummary(Document):
    """One line of the baseline table, for the rows of one class."""

    rows: int = Field(description="At the sites that it covers.")
    missing: int
    count: int | None = Field(None, description="Of a boolean's or a category's value.")
    mean: float | None = Field(description="For such a value, its share of the known ones.")
    sd: float | None = None
    quartiles: Quartiles | None = None
    margin: Margin = 0  # of the mean
    sd_margin: Margin = 0
    count_margin: Margin = 0


class ColumnDescription(Document):
    """It goes with the line of the baseline table that has the same feature and value."""

    feature: str
    value: str | None
    quartiles: Quartiles | None = Field(None, description="Over all rows.")
    between_sites: float | None = Field(
        description="The share of its variance that lies between sites, beyond chance (ω²)."
    )
    by_class: dict[str, GroupSummary] = {}
    sites: int = Field(0, description="The number that `by_class` covers.")
    sites_rounded: int = Field(0, description="Those of them that rounded their counts at random.")
    rounding_error: float = Field(0, description="At most the standard error of each count.")


class Description(Document):
    sites: list[str] = Field(description="Those that `class_counts` covers.")
    class_counts: dict[str, int]
    count_margin: Margin = 0
    columns: list[ColumnDescription]


class SampleSize(Document):
    """For developing a model, by the criteria of Riley et al. (2020)."""

    event: str = Field(description="The rarest class, which is set against the rest.")
    rows: int
    events: int
    parameters: int = Field(description="A category has one fewer than its values.")
    r_squared: float = Field(description="Cox and Snell's, taken as 15% of the most it could be.")
    criteria: dict[str, int] = Field(description="The rows that each needs.")
    rows_needed: int
    events_needed: int
    is_enough: bool
    most_parameters: int = Field(description="For which these rows would be enough.")


class Coefficient(Document):
    term: str
    outcome: str = Field(description="The class that it sets against the first.")
    estimate: float = Field(description="For one unit of the feature.")
    se: float
    interval: tuple[float, float] = Field(description="Of the estimate: Wald's, 95%.")
    ratio: float = Field(description="Of the odds, or for a time to an event of the hazards.")
    ratio_interval: tuple[float, float]
    p: float


class Regression(Document):
    sites: list[str] = Field(description="Those whose rows it was fitted to.")
    rows: int
    log_likelihood: float
    coefficients: list[Coefficient]
    equation: str | None = Field(None, description="The exported model's risk, as a formula.")


class Effect(Document):
    """How the log-odds change with one feature, from those of the usual patient."""

    levels: tuple[str, ...]
    values: tuple[float, ...] = Field(description="Of a number.")
    log_odds: tuple[float, ...]


class Blend(Document):
    """The chosen network and the additive model together, as validation found them."""

    additive_share: float
    loss: float
    chosen: bool


class Trial(Document):
    """One candidate at one length, as validation on training rows found it."""

    candidate: int
    hidden: tuple[int, ...]
    learning_rate: float
    weight_decay: float
    sparsity: float
    rounds: int
    loss: float = Field(description="Cross-entropy on held-out folds, after recalibration.")
    slope: float = Field(description="The calibration slope that gave this loss.")
    rows: int | None = Field(None, description="Validated on. Fewer if a site was missing.")
    memory: float | None = Field(
        None, description="How much higher it scores a rare patient that it has seen, in SDs."
    )
    chosen: bool = False
