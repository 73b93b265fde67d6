"""Messages for people, each with a code for programs. Nothing may branch on the words."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import StringConstraints

from rarefed_shared.documents import Document

Note = Annotated[str, StringConstraints(max_length=4000, pattern=r"^[^\x00-\x09\x0b-\x1f\x7f]*$")]

WarningCode = Literal[
    # About a site's columns.
    "out-of-range",
    "empty-column",
    "constant-column",
    "other-unit",
    "equals-outcome",
    # About a run.
    "not-joined",
    "no-validation",
    "no-calibration",
    "not-pooled",
    "constant-model",
    "not-scored",
    "no-slope",
    "not-new",
    "too-few",
    "other",
]

# Why a run waits for a site. The aggregator itself says not-connected, deadline and slow.
HoldCode = Literal[
    "approval",
    "paused",
    "site-file",
    "source-changing",
    "source-unavailable",
    "other-rows",
    "disk",
    "not-connected",
    "deadline",
    "slow",
    "other",
]

# Why a site refused a step, or a run failed.
FailureCode = Literal[
    "policy",
    "rejected",
    "data",
    "tampering",
    "key-lost",
    "bad-answer",
    "bad-sum",
    "empty-class",
    "not-estimable",
    "separation",
    "too-few",
    "other",
]

# How a run ended for a site.
Ending = Literal["finished", "failed", "cancelled", "left-out", "unscored", "other"]

# Why a figure is null.
AbsenceCode = Literal["withheld", "undefined", "pending"]

Activity = Literal["profiling", "searching", "training", "calibrating", "evaluating", "describing"]


class Notice(Document):
    """A warning."""

    code: WarningCode
    message: str
    column: str | None = None


class SiteWarning(Notice):
    """A site's words are shown on other people's terminals."""

    message: Note
    column: Note | None = None


class Hold(Document):
    code: HoldCode
    message: str


class Absence(Document):
    """Why there is no figure."""

    code: AbsenceCode
    message: Note


def known(codes: Any, code: str) -> Any:
    """A code that a site sent, if it is one of this Literal's."""
    return code if code in get_args(codes) else "other"


def named(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def undefined(cause: str) -> Absence:
    return Absence(code="undefined", message=f"undefined: {cause}")
