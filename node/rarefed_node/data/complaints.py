"""The wording of faults in a column: what is wrong, and the line of the site file that mends it."""

import json
import re
from collections.abc import Sequence

from rarefed_node.data import codes
from rarefed_shared.columns import Feature, Target

Complaint = tuple[str, str]

DECIMAL_MARK = (
    "a mark before three digits could be a decimal mark or could group thousands",
    'Name the decimal mark in the site file: `decimal: "."` or `decimal: ","`.',
)


def yaml_text(text: str) -> str:
    """As a key or a value in YAML, quoted only if it has to be."""
    plain = re.fullmatch(r"\w[\w .+-]*", text) and text != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)


def under(name: str) -> str:
    return f"under columns.{name} in the site file"


def span(feature: Feature) -> str:
    assert feature.range
    return f"{feature.range[0]:g} to {feature.range[1]:g} {feature.unit or ''}".strip()


def no_column(name: str, kind: Feature | Target) -> str:
    key = yaml_text(name)
    remedy = f"In the site file, add `{key}: {{from: ITS_NAME}}` under columns"
    if isinstance(kind, Feature):
        return f"{remedy}, or `{key}: {{absent: true}}` if it is not recorded."
    return f"{remedy}."


def unreadable(name: str, kind: Feature | Target, cells: Sequence[str]) -> Complaint:
    if isinstance(kind, Feature) and kind.type == "number":
        what = "some cells are not numbers of up to 12 digits with one decimal mark"
        remedy = 'Give a bound such as "<5" a number, with `values: {"<5": 2.5}`'
        if all(re.match(r"\s*[<>≤≥]|.*\d\s*\+\s*$", cell) for cell in cells):
            return what, f"{remedy} {under(name)}."
        return what, f"{remedy}, and list codes for no value as `missing: […]`, {under(name)}."
    if isinstance(kind, Feature) and kind.type == "date":
        what = "some cells are not dates with a day, a month and a year from 1850 to 2199"
        if all(re.fullmatch(r"\d{1,5}(\.\d+)?", cell.strip()) for cell in cells):
            return what, "Programs count days from different years, so export them as dates."
        return what, f"Correct them, or list codes for no date as `missing: […]` {under(name)}."
    allowed = [value for group in codes.groups_of(kind) for value in group]
    what = "some values are not among the study's"
    if isinstance(kind, Target):
        what = "some labels are not among the study's classes"
    remedy = f"Map them with `values: {{LOCAL: {yaml_text(allowed[-1])}}}` or `missing: […]`"
    listed = ", ".join(allowed[:12]) + ", …" * (len(allowed) > 12)
    return f"{what} ({listed})", f"{remedy} {under(name)}."


def date_order(name: str) -> Complaint:
    return (
        "nothing shows whether its dates have the day or the month first",
        f"Which is it? Add `dates: day-first` or `dates: month-first` {under(name)}.",
    )


MIXED_DATES = (
    "some dates have the day first, and others the month",
    "Export them in one order, best as 2021-03-31.",
)


def swapped_dates(name: str) -> Complaint:
    return (
        "a spreadsheet seems to have swapped the day and the month of some dates",
        "Export them again. If they are right, add `dates: day-first` (or month-first) "
        f"{under(name)}.",
    )


def short_year(name: str) -> Complaint:
    return (
        "some years have two digits, so their century is not known",
        f"Add `first_year: YEAR`, the earliest that they can mean, {under(name)}.",
    )


def labelled_number(name: str) -> Complaint:
    return (
        "some numbers have a value label, and look like codes for no value",
        f"List them as `missing: […]`, or give their numbers with `values`, {under(name)}.",
    )


def other_unit(name: str, feature: Feature, usual: float) -> Complaint:
    assert feature.range
    side = "below" if usual < feature.range[0] else "above"
    return (
        f"most values are {side} the study's range of {span(feature)}",
        f"If they are in another unit, add `scale: FACTOR` {under(name)}.",
    )


def conflict(name: str) -> Complaint:
    return (
        "some patients have different values in different rows",
        f"Add `visit: NAME`, or `take: first` (or last, lowest or highest), {under(name)}.",
    )


def empty_may_mean_no(name: str, no: str) -> str:
    return f'If an empty cell means no, add `values: {{"": {yaml_text(no)}}}` {under(name)}.'


def gathering(column: str) -> str:
    return (
        f"To gather each patient's rows, add `one_row_per: {yaml_text(column)}` to the site file."
    )
