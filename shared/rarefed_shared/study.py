"""A study: the validated description of a job. It is all that a hospital is ever asked to run."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    StringConstraints,
    field_serializer,
    model_validator,
)

from rarefed_shared.documents import Document
from rarefed_shared.training import Settings, Threshold

MAX_FEATURES = 2_000
MAX_CATEGORIES = 1_000
MAX_INPUTS = 10_000
MAX_CLASSES = 50
MAX_PARAMETERS = 20_000_000
MAX_SITES = 2_000
MAX_SUBGROUPS = 50

FOLDS = 5
_PAPERS_TEST_FRACTION = 0.2

_SITE_NAME = re.compile(r"\w([\w .'()&,+-]{0,62}[\w.)])?")


def check_site_name(name: str) -> str:
    if not _SITE_NAME.fullmatch(name):
        raise ValueError(
            "a site's name has 1 to 64 letters, digits, spaces and _ . ' ( ) & , + -, "
            "and starts with a letter or digit"
        )
    return name


Text = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$"
    ),
]
SiteName = Annotated[str, AfterValidator(check_site_name)]
Recipe = Literal["default", "paper-balanced-mixup", "paper-mixup", "paper-no-mixup"]


def name_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def value_key(value: str) -> str:
    """What is left of a value without its case, its spacing or the zeros of `1.0`."""
    return re.sub(r"^([+-]?\d+)[.,]0{1,2}$", r"\1", name_key(value))


def distinct(keys: Iterable[str], what: str) -> None:
    for key, count in Counter(keys).items():
        if count > 1:
            raise ValueError(f'{what} "{key}" appears twice (case and spacing are ignored)')


class Feature(Document):
    type: Literal["number", "boolean", "category"]
    unit: Text | None = Field(None, description="A number's unit, for people to read.")
    range: tuple[float, float] | None = Field(None, description="A number's plausible values.")
    values: tuple[Text, ...] = Field((), max_length=MAX_CATEGORIES, description="The categories.")

    @model_validator(mode="after")
    def _fits_type(self) -> Self:
        if self.type != "number" and (self.unit or self.range):
            raise ValueError("only a number has a unit or a range")
        if (self.type == "category") != bool(self.values):
            raise ValueError("a category, and only a category, lists its `values`")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("a range is [lowest, highest]")
        distinct(map(value_key, self.values), "the value")
        return self

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of a boolean's or a category's codes 0, 1, …"""
        return ("no", "yes") if self.type == "boolean" else self.values


class Target(Document):
    column: Text
    classes: dict[Text, Annotated[tuple[Text, ...], Field(min_length=1)]] = Field(
        min_length=2,
        max_length=MAX_CLASSES,
        description="Each class and the values that mean it. Of two, the last is the event.",
    )

    @model_validator(mode="after")
    def _one_class_each(self) -> Self:
        distinct((value_key(v) for values in self.classes.values() for v in values), "the value")
        return self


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


class Evaluation(Document):
    folds: int | None = Field(
        None, ge=3, le=20, description="Of cross-validation. Default: 5, without `test_fraction`."
    )
    local_baseline: bool = Field(True, description="Also train and score each site's own model.")
    subgroups: tuple[Text, ...] = Field((), description="Categories or booleans to report by.")
    leave_one_site_out: bool = Field(
        False, description="Also score each site with a model trained without it."
    )


class Study(Document):
    """What to predict, from which columns, and how to train."""

    name: Text
    target: Target
    features: dict[Text, Feature] = Field(min_length=1, max_length=MAX_FEATURES)
    recipe: Recipe = "default"
    training: Settings = Settings()
    federation: Federation = Federation()
    evaluation: Evaluation = Evaluation()
    test_fraction: float | None = Field(
        None, ge=0, le=0.9, description="Rows that each site holds out, in place of folds."
    )
    seed: int = Field(0, ge=0, lt=2**63)

    @field_serializer("training", mode="wrap")
    def _only_overrides(self, training: Settings, dump: SerializerFunctionWrapHandler) -> Any:
        stated = training.model_fields_set
        unused = _unused_later_fields({name: getattr(training, name) for name in stated})
        return training.model_dump(mode="json", include=stated, exclude=unused)

    @model_validator(mode="after")
    def _one_way_to_test(self) -> Self:
        if self.evaluation.folds and self.test_fraction is not None:
            raise ValueError("give either evaluation.folds or test_fraction, not both")
        if self.recipe != "default" and self.test_fraction is None and not self.evaluation.folds:
            object.__setattr__(self, "test_fraction", _PAPERS_TEST_FRACTION)
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if name_key(self.target.column) in map(name_key, self.features):
            raise ValueError(f'the target "{self.target.column}" cannot also be a feature')
        distinct(map(name_key, self.features), "the feature")
        if self.inputs > MAX_INPUTS:
            raise ValueError(f"features and categories make over {MAX_INPUTS:,} inputs")
        widths = (self.inputs, *self.training.hidden, len(self.classes))
        size = sum((a + 1) * b for a, b in pairwise(widths))
        if size > MAX_PARAMETERS:
            raise ValueError(f"the model has {size:,} parameters; the limit is {MAX_PARAMETERS:,}")
        if len(self.classes) > 2 and self.training.threshold != Threshold():
            raise ValueError("a stated sensitivity or risk needs a target with two classes")
        calibrates = self.training.given().get("calibrate", self.recipe == "default")
        if self.training.threshold.sensitivity and not calibrates:
            raise ValueError("a stated sensitivity needs true risks: set training.calibrate")
        for name in self.evaluation.subgroups:
            if name not in self.features or self.features[name].type == "number":
                raise ValueError(f'the subgroup "{name}" is not a category or boolean feature')
        distinct(self.evaluation.subgroups, "the subgroup")
        if sum(len(self.features[n].levels) for n in self.evaluation.subgroups) > MAX_SUBGROUPS:
            raise ValueError(f"the subgroups have more than {MAX_SUBGROUPS} values in all")
        return self

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.target.classes)

    @property
    def folds(self) -> int:
        """Of cross-validation, or 0 with a single split."""
        return (self.evaluation.folds or FOLDS) if self.test_fraction is None else 0

    @property
    def columns(self) -> dict[str, Feature | Target]:
        """All that a site must read."""
        return {**self.features, self.target.column: self.target}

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
# fields, those of 0.1.0, always count, in this order. Any other counts only off its default.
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


def _unused_later_fields(part: Document | dict[str, Any]) -> dict[str, Any]:
    """In the form of pydantic's `exclude`."""
    if isinstance(part, dict):
        nested = ((key, one) for key, one in part.items() if isinstance(one, dict | Document))
        return {key: unused for key, one in nested if (unused := _unused_later_fields(one))}
    if isinstance(part, Settings):
        return {}  # it is dumped as stated, since stating a default overrides the recipe
    fields = type(part).model_fields
    always = next((names for kind, names in _ALWAYS_DIGESTED.items() if isinstance(part, kind)), ())
    return _unused_later_fields({name: getattr(part, name) for name in fields}) | {
        name: True
        for name, field in fields.items()
        if name not in always and getattr(part, name) == field.default
    }
