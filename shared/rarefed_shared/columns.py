"""How a study declares its columns, and when two names or values are the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, StringConstraints, Tag, model_validator

from rarefed_shared.documents import Document

MAX_CATEGORIES = 1_000
MAX_CLASSES = 50
LARGEST = 1e12  # of any number

# Smaller numbers are held as float32. Larger ones keep every digit.
EXACT_FROM = 2.0**17

Text = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$"
    ),
]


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
    type: Literal["number", "boolean", "category", "date"]
    unit: Text | None = Field(None, description="A number's unit, for people to read.")
    range: tuple[float, float] | None = Field(None, description="A number's plausible values.")
    values: tuple[Text, ...] = Field((), max_length=MAX_CATEGORIES, description="The categories.")
    formula: str | None = Field(None, description="Works it out from other columns.")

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
    def terms(self) -> int:
        """In a regression, where a category's first value is the reference."""
        return max(len(self.values) - 1, 1)

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of a boolean's or a category's codes 0, 1, …"""
        return ("no", "yes") if self.type == "boolean" else self.values


class Target(Document):
    type: Literal["classes"] = "classes"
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


CENSORED, EVENT = 0, 1  # a status, once it is read. 2 is a competing event


class Status(Target):
    """How the column of a time-to-event outcome is read. Any value that it lacks is censored."""


class TimeToEventTarget(Document):
    type: Literal["time-to-event"]
    time: Text = Field(description="The column of the time to the event, or to the last contact.")
    column: Text
    event: tuple[Text, ...] = Field(min_length=1, description="The values that mean the event.")
    competing: tuple[Text, ...] = Field((), description="Those of events that prevent it.")
    horizon: float = Field(gt=0, description="The model gives the risk by this time.")

    @model_validator(mode="after")
    def _one_meaning_each(self) -> Self:
        distinct(map(value_key, (*self.event, *self.competing)), "the value")
        distinct(map(name_key, (self.time, self.column)), "the column")
        return self

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        """At the horizon. The first also has those who were not followed so long."""
        return {"no event": tuple(f"not {one}" for one in self.event), "event": self.event}

    @property
    def status(self) -> Status:
        is_yes = not self.competing and self.event in (("1",), ("yes",), ("true",), ("y",))
        groups = {"censored": ("0",) * is_yes, "event": self.event, "competing": self.competing}
        return Status.model_construct(column=self.column, classes=groups)


def _type_of(target: object) -> str | None:
    given = target.get("type") if isinstance(target, dict) else getattr(target, "type", None)
    return {None: "[classes]", "classes": "[classes]", "time-to-event": "[times]"}.get(
        None if given is None else str(given)
    )


AnyTarget = Annotated[
    Annotated[Target, Tag("[classes]")] | Annotated[TimeToEventTarget, Tag("[times]")],
    Discriminator(
        _type_of,
        custom_error_type="target_type",
        custom_error_message="its type is `time-to-event`, or is left out for classes",
    ),
]
