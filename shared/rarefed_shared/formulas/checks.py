"""The counts of patients that figures about some formulas could give away.

A formula can single a patient out, as `chol * (age > 102)` does, or differ from another by a few,
as `age > 80` does from `age > 81`. Each check is one such count, or one for each class. They are
cells of a table like any other: a site with a small one hides it, as `coverage` says.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from rarefed_shared.formulas.program import Program
from rarefed_shared.formulas.sheet import Sheet


class Check(NamedTuple):
    """Counts the patients:

    - "stand out": who hold nearly all of the variation of the value at `place`;
    - "differ": for whom it differs from the one at `other`, or if that is rarer, agrees with it;
    - "gaps": who have a gap in it, and not at `other`;
    - "changed": by whom it differs from the nearest of an earlier run.
    """

    kind: Literal["stand out", "differ", "gaps", "changed"]
    place: int
    other: int | None = None
    by_class: bool = False


class Watch(NamedTuple):
    sheet: Sheet
    results: tuple[int, ...]  # whose figures are released
    conditions: tuple[int, ...]  # all of the study's that those could be set against
    risks: tuple[int, ...]  # of all its given models
    by_class: bool  # whether the results themselves are added up by class


def _parts(sheet: Sheet, result: int) -> Iterator[int]:
    """A category or a date matters only through its conditions."""
    program = sheet.program
    for place in filter(program.varies, program.needed([result])):
        column = program.operations[place].column
        if not column or sheet.columns[column].type == "boolean" or place == result:
            yield place


def _read(program: Program, result: int) -> list[int]:
    return [place for place in program.needed([result]) if program.operations[place].column]


@lru_cache(maxsize=4096)
def checks(watch: Watch) -> tuple[Check, ...]:
    program, by_class, listed = watch.sheet.program, watch.by_class, []
    for result in watch.results:
        listed += [Check("stand out", one, None, by_class) for one in _parts(watch.sheet, result)]
        listed += [Check("gaps", result, one, by_class) for one in (None, *_read(program, result))]
        if result in watch.risks:
            listed += [Check("stand out", result, None, True), Check("changed", result, None, True)]
            listed += [Check("differ", result, one, True) for one in watch.risks if one != result]
    for place in program.conditions(watch.results):
        listed.append(Check("changed", place, None, by_class))
        listed += [
            Check("differ", min(place, one), max(place, one), by_class)
            for one in watch.conditions
            if one != place
        ]
    return tuple(dict.fromkeys(listed))


def size(watch: Watch, classes: int) -> int:
    """The number of counts."""
    return sum(classes if one.by_class else 1 for one in checks(watch))
