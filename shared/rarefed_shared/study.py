"""A study: the validated description of a job. It is all that a hospital is ever asked to run."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    field_serializer,
    model_validator,
)

from rarefed_shared.columns import (
    AnyTarget,
    Feature,
    Target,
    Text,
    TimeToEventTarget,
    distinct,
    name_key,
)
from rarefed_shared.documents import Document
from rarefed_shared.formulas import of_study
from rarefed_shared.training import OF_ANY_MODEL, OF_REGRESSION, Settings, Threshold

MAX_FEATURES = 2_000
MAX_INPUTS = 10_000
MAX_PARAMETERS = 20_000_000
MAX_SITES = 2_000
MAX_SUBGROUPS = 50
MAX_CRITERIA = 50
MAX_COMPARED = 10
MAX_TERMS = 400  # of a regression

RUN_ID = r"^[0-9a-f]{12}$"
VALIDATED = ""  # among a study's given models, the name of the one that it validates

FOLDS = 5
_TEST_FRACTION = 0.2  # of the paper's recipes, and under privacy
DELTA = 1e-6

_SITE_NAME = re.compile(r"\w([\w .'()&,+-]{0,62}[\w.)])?")


def check_site_name(name: str) -> str:
    if not _SITE_NAME.fullmatch(name):
        raise ValueError(
            "a site's name has 1 to 64 letters, digits, spaces and _ . ' ( ) & , + -, "
            "and starts with a letter or digit"
        )
    return name


SiteName = Annotated[str, AfterValidator(check_site_name)]
Goal = Literal["train", "describe", "validate"]
Recipe = Literal["default", "regression", "paper-balanced-mixup", "paper-mixup", "paper-no-mixup"]


class Federation(Document):
    sites: tuple[SiteName, ...] | None = Field(
        None, min_length=1, max_length=MAX_SITES, description="Default: every enrolled site."
    )
    min_sites: int | None = Field(
        None, ge=1, le=MAX_SITES, description="Sites needed for a step. Default: all of them."
    )
    deadline_seconds: float = Field(
        600, gt=0, le=30 * 86_400, description="When a step goes on with `min_sites`."
    )
    masking: bool | None = Field(
        None, description="Hide each site's terms in the sum. Default: on with two sites or more."
    )

    @model_validator(mode="after")
    def _each_site_once(self) -> Self:
        if self.sites and len(set(self.sites)) < len(self.sites):
            raise ValueError("a site is named twice")
        return self


class GivenModel(Document):
    """A model that the study does not train."""

    formula: str | None = Field(None, description="Gives the risk of the event, from 0 to 1.")
    column: Text | None = Field(None, description="A risk that the sites have recorded.")
    run: str | None = Field(None, description="The id of a finished run, for its model.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(one is not None for _, one in self) != 1:
            raise ValueError("give one of formula, column and run")
        if self.run is not None and not re.fullmatch(RUN_ID, self.run):
            raise ValueError("a run's id has 12 digits and letters. `rarefed runs list` shows them")
        return self

    @property
    def as_formula(self) -> str | None:
        return f"`{self.column}`" if self.column else self.formula

    @property
    def words(self) -> str:
        if self.run:
            return f"the model of run {self.run}"
        return (
            f'the recorded risk "{self.column}"' if self.column else f"the formula {self.formula}"
        )


class Evaluation(Document):
    folds: int | None = Field(
        None, ge=3, le=20, description="Of cross-validation. Default: 5, without `test_fraction`."
    )
    local_baseline: bool = Field(True, description="Also train and score each site's own model.")
    subgroups: tuple[Text, ...] = Field((), description="Categories or booleans to report by.")
    leave_one_site_out: bool = Field(
        False, description="Also score each site with a model trained without it."
    )
    test_when: str | None = Field(None, description="Test on the rows for which this holds.")
    compare: dict[Text, GivenModel] = Field(
        {}, max_length=MAX_COMPARED, description="Models to score on the same rows."
    )


class Privacy(Document):
    """Differential privacy for each patient, over all that a run sends."""

    epsilon: float = Field(ge=0.01, le=1000)
    delta: float = Field(DELTA, ge=1e-12, le=1e-4)


class Study(Document):
    """What to predict, from which columns, and how to train."""

    name: Text
    goal: Goal = "train"
    target: AnyTarget | None = Field(None, description="A study that only describes may have none.")
    columns: dict[Text, Feature] = Field(
        {}, max_length=MAX_FEATURES, description="For formulas and subgroups; not predictors."
    )
    features: dict[Text, Feature] = Field({}, max_length=MAX_FEATURES)
    include: tuple[str, ...] = Field(
        (), max_length=MAX_CRITERIA, description="Criteria. All must hold, and a gap fails."
    )
    model: GivenModel | None = Field(None, description="The one to validate.")
    recipe: Recipe = "default"
    training: Settings = Settings()
    federation: Federation = Federation()
    evaluation: Evaluation = Evaluation()
    test_fraction: float | None = Field(
        None, ge=0, le=0.9, description="Rows that each site holds out, in place of folds."
    )
    seed: int = Field(0, ge=0, lt=2**63)
    privacy: Privacy | None = None

    @field_serializer("training")
    def _only_overrides(self, training: Settings) -> Any:
        stated = training.model_fields_set
        unused = _unused_later_fields({name: getattr(training, name) for name in stated})
        return training.model_dump(mode="json", include=stated, exclude=unused)

    @model_validator(mode="after")
    def _fits_goal(self) -> Self:
        if (self.goal == "validate") != bool(self.model):
            raise ValueError("`goal: validate` and `model` go together")
        if not (self.target or self.goal == "describe" or (self.model and self.model.run)):
            raise ValueError("target: is required")
        if not (self.features or self.model):
            raise ValueError("features: is required")
        evaluation = self.evaluation
        ways = (evaluation.folds, self.test_fraction, evaluation.test_when)
        if sum(one is not None for one in ways) > 1:
            raise ValueError(
                "give only one of evaluation.folds, evaluation.test_when and test_fraction"
            )
        if self.model and (any(ways[1:]) or evaluation.leave_one_site_out):
            raise ValueError(
                "`goal: validate` scores all rows, so it takes no test_fraction, test_when or "
                "leave_one_site_out. Choose its patients with `include`"
            )
        has_one_split = self.privacy or self.recipe.startswith("paper")
        if has_one_split and self.goal == "train" and ways == (None,) * 3:
            object.__setattr__(self, "test_fraction", _TEST_FRACTION)
        return self

    @model_validator(mode="after")
    def _can_be_private(self) -> Self:
        if self.privacy and (obstacles := list(self._against_privacy())):
            raise ValueError(f"under `privacy`, {'; '.join(obstacles)}")
        return self

    def _against_privacy(self) -> Iterator[str]:
        numbers = (n for n, one in self.features.items() if one.type == "number" and not one.range)
        if self.goal != "validate" and (unbounded := list(numbers)):
            named = ", ".join(unbounded[:10]) + ", …" * (len(unbounded) > 10)
            yield (
                "each number needs a `range`, chosen without looking at the data, since one "
                f"patient could otherwise move a sum without limit: {named}"
            )
        if self.recipe == "regression":
            yield "the recipe must be the default, since noise would make an exact fit wrong"
        elif self.recipe != "default":
            yield "the recipe must be the default, since mixing puts one patient in many rows"
        if stated := self.training.model_fields_set - {"threshold"}:
            yield f"training.{min(stated)} cannot be set, since training sizes itself to the noise"
        evaluation = self.evaluation
        if self.goal != "describe" and evaluation.folds:
            yield "evaluation.folds would spend the budget once for each fold. Use test_fraction"
        if self.goal != "describe" and evaluation.leave_one_site_out:
            yield "evaluation.leave_one_site_out would spend the budget once for each site"
        if self.goal != "describe" and evaluation.compare:
            yield (
                "evaluation.compare is not offered, since the noise would swamp a difference. "
                "Score that model in a run with `goal: validate`"
            )

    @model_validator(mode="after")
    def _consistent_columns(self) -> Self:
        declared = self.declared
        if self.target and name_key(self.target.column) in map(name_key, declared):
            raise ValueError(
                f'the target "{self.target.column}" cannot also be a feature or a column'
            )
        if self.follow_up and (
            name_key(self.follow_up.time) in map(name_key, self.features)
            or declared.get(self.follow_up.time, Feature(type="date")).type != "number"
        ):
            raise ValueError(
                f'the time "{self.follow_up.time}" cannot be a feature. Under `columns`, it must '
                "be a number, spelled the same"
            )
        distinct(map(name_key, self.features), "the feature")
        distinct(map(name_key, (*self.features, *self.columns)), "the column")
        if dates := [name for name, one in self.features.items() if one.type == "date"]:
            raise ValueError(
                f'the date "{dates[0]}" cannot be a feature. Put it under `columns`, and derive a '
                "number from it with days(from, to) or years(from, to)"
            )
        for name in self.evaluation.subgroups:
            if name not in declared or not declared[name].levels:
                raise ValueError(f'the subgroup "{name}" is not a category or boolean of the study')
        distinct(self.evaluation.subgroups, "the subgroup")
        if sum(len(declared[n].levels) for n in self.evaluation.subgroups) > MAX_SUBGROUPS:
            raise ValueError(f"the subgroups have more than {MAX_SUBGROUPS} values in all")
        if self.formulas.risks and len(self.classes) > 2:
            raise ValueError("a formula or a recorded risk needs a target with two classes")
        return self

    @model_validator(mode="after")
    def _consistent_training(self) -> Self:
        if self.inputs > MAX_INPUTS:
            raise ValueError(f"features and categories make over {MAX_INPUTS:,} inputs")
        widths = (self.inputs, *self.training.hidden, len(self.classes))
        size = sum((a + 1) * b for a, b in pairwise(widths))
        if size > MAX_PARAMETERS:
            raise ValueError(f"the model has {size:,} parameters; the limit is {MAX_PARAMETERS:,}")
        if len(self.classes) > 2 and self.training.threshold != Threshold():
            raise ValueError("a stated sensitivity or risk needs a target with two classes")
        calibrates = self.training.given().get("calibrate", not self.recipe.startswith("paper"))
        if self.training.threshold.sensitivity and not (calibrates or self.model):
            raise ValueError("a stated sensitivity needs true risks: set training.calibrate")
        return self

    @model_validator(mode="after")
    def _fits_recipe(self) -> Self:
        stated = self.training.model_fields_set
        if self.recipe != "regression":
            if extra := stated & OF_REGRESSION:
                raise ValueError(f"training.{min(extra)} needs `recipe: regression`")
            return self
        if extra := stated - OF_REGRESSION - OF_ANY_MODEL:
            raise ValueError(
                f"a regression is fitted exactly, so it takes no training.{min(extra)}"
            )
        if self.evaluation.leave_one_site_out:
            raise ValueError(
                "a regression takes no leave_one_site_out, since the difference of two exact fits "
                "would show that site's patients. Use `goal: validate` at other sites"
            )
        if not self.training.calibrate and self.fits_only_scores:
            raise ValueError("this regression has no intercept of its own, so it must calibrate")
        terms = sum(one.terms for one in self.features.values())
        if terms * (len(self.classes) - 1) > MAX_TERMS:
            raise ValueError(f"a regression has at most {MAX_TERMS} terms in all")
        if lone := [name for name, one in self.features.items() if len(one.values) == 1]:
            raise ValueError(f'the category "{lone[0]}" has one value, and so no term')
        return self

    @property
    def follow_up(self) -> TimeToEventTarget | None:
        return self.target if isinstance(self.target, TimeToEventTarget) else None

    @property
    def horizon(self) -> float | None:
        return self.follow_up.horizon if self.follow_up else None

    @property
    def fits_only_scores(self) -> bool:
        """A regression in which sites share no intercept gives no risk until it is calibrated."""
        return self.recipe == "regression" and bool(self.follow_up or self.training.site_intercepts)

    @property
    def needs_every_feature(self) -> bool:
        return self.recipe == "regression" and self.goal == "train"

    @property
    def classes(self) -> tuple[str, ...]:
        """With no target, all patients are of one."""
        return tuple(self.target.classes) if self.target else ("all",)

    @property
    def folds(self) -> int:
        """Of cross-validation, or 0 with a single split."""
        is_split = self.test_fraction is not None or self.evaluation.test_when is not None
        return self.evaluation.folds or (0 if is_split and self.goal == "train" else FOLDS)

    @property
    def holds_out(self) -> bool:
        """Whether some rows are only for testing."""
        return not self.folds and self.test_fraction != 0

    @property
    def given(self) -> dict[str, GivenModel]:
        """The models that it scores without training them."""
        compared = {} if self.goal == "describe" else self.evaluation.compare
        return {VALIDATED: self.model, **compared} if self.model else compared

    @property
    def declared(self) -> dict[str, Feature]:
        """Features and other columns. A recorded risk and the outcome's time need not be listed."""
        declared = self.features | self.columns
        recorded = [one.column for one in self.given.values() if one.column]
        if recorded := recorded + ([self.follow_up.time] if self.follow_up else []):
            keys = set(map(name_key, declared))
            more = {name_key(name): name for name in recorded if name_key(name) not in keys}
            declared |= dict.fromkeys(more.values(), Feature(type="number"))
        return declared

    @property
    def formulas(self) -> of_study.Formulas:
        models = (
            (n, text) for n, one in self.given.items() if (text := one.as_formula) is not None
        )
        columns = tuple(self.declared.items())
        return of_study.parsed(columns, self.include, self.evaluation.test_when, tuple(models))

    @property
    def sources(self) -> dict[str, Feature | Target]:
        """All that a site must read."""
        read = {name: one for name, one in self.declared.items() if one.formula is None}
        kind = self.target.status if isinstance(self.target, TimeToEventTarget) else self.target
        return {**read, kind.column: kind} if kind else {**read}

    @property
    def kinds(self) -> dict[str, Feature]:
        """Of every column that a site may keep for it."""
        if not self.follow_up:
            return self.declared
        status = Feature(type="category", values=tuple(self.follow_up.status.classes))
        return self.declared | {self.follow_up.column: status}

    @property
    def analysed(self) -> list[str]:
        """The columns that figures are made from, and not only the choice of patients."""
        if any(one.run for one in self.given.values()):
            return list(self.kinds)
        formulas, target = self.formulas, self.follow_up
        of_target = (target.time, target.column) if target else ()
        of_risks = formulas.sheet.program.columns(formulas.risks.values())
        return list(
            dict.fromkeys((*self.features, *self.evaluation.subgroups, *of_risks, *of_target))
        )

    @property
    def exclusions(self) -> list[str]:
        """What a row must have in order to be used, in the order in which that is checked."""
        has_risk = ["The model gives a risk"] * (VALIDATED in self.formulas.risks)
        has_risk += ["Every feature is known"] * self.needs_every_feature
        return [*self.include, *has_risk, *["The outcome is known"] * bool(self.target)]

    @property
    def inputs(self) -> int:
        """Numbers, booleans and category values."""
        return sum(len(feature.values) or 1 for feature in self.features.values())

    def cross_validated(self) -> Self:
        evaluation = self.evaluation.model_copy(update={"folds": self.folds or FOLDS})
        return self.model_copy(update={"test_fraction": None, "evaluation": evaluation})

    def masked(self, sites: int) -> bool:
        return sites > 1 and self.federation.masking is not False

    def digest(self) -> str:
        """Changes whenever any of the study's content does, and in no other case."""
        content = self.model_dump_json(exclude=_unused_later_fields(self))
        return hashlib.sha256(content.encode()).hexdigest()


# Approvals and runs are stored under a study's digest, so a new field must not change it. These
# fields, those of 0.1.0, always count. Any other counts only off its default.
_ALWAYS_DIGESTED: dict[type[Document], tuple[str, ...]] = {
    Study: (
        *("name", "target", "features", "recipe", "training", "federation", "evaluation"),
        *("test_fraction", "seed"),
    ),
    Target: ("column", "classes"),
    Feature: ("type", "unit", "range", "values"),
    Federation: ("sites", "min_sites", "deadline_seconds", "masking"),
    Evaluation: ("local_baseline", "subgroups", "leave_one_site_out"),
    Threshold: ("sensitivity", "risk"),
}


@cache
def _later_defaults(kind: type[Document]) -> dict[str, object]:
    always = next((names for one, names in _ALWAYS_DIGESTED.items() if issubclass(kind, one)), ())
    return {name: field.default for name, field in kind.model_fields.items() if name not in always}


def _unused_later_fields(part: object) -> dict[str, Any]:
    """In the form of pydantic's `exclude`."""
    if isinstance(part, dict):
        return {key: unused for key, one in part.items() if (unused := _unused_later_fields(one))}
    if not isinstance(part, Document) or isinstance(part, Settings):
        return {}  # settings are dumped as stated, since stating a default overrides the recipe
    values = vars(part)
    return _unused_later_fields({name: one for name, one in values.items() if one}) | {
        name: True
        for name, default in _later_defaults(type(part)).items()
        if values[name] == default
    }
