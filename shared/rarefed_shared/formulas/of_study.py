"""All of one study's formulas."""

from functools import lru_cache
from typing import NamedTuple

from rarefed_shared.columns import Feature
from rarefed_shared.formulas.checks import Watch
from rarefed_shared.formulas.parser import BOOLEAN, NUMBER
from rarefed_shared.formulas.sheet import Sheet


class Formulas(NamedTuple):
    """Each is a place in the sheet's program."""

    sheet: Sheet
    criteria: tuple[int, ...]
    tested: int | None
    risks: dict[str, int]  # by given model. A value outside 0 to 1 is a gap
    scores: dict[str, int]  # the same, as the formula gives it

    @property
    def conditions(self) -> tuple[int, ...]:
        """Those of derived columns and given models."""
        results = (*self.sheet.derived.values(), *self.risks.values())
        return tuple(self.sheet.program.conditions(results))

    def watch(self, results: list[int], by_class: bool = False) -> Watch | None:
        risks = tuple(self.risks.values())
        return (
            Watch(self.sheet, tuple(results), self.conditions, risks, by_class) if results else None
        )


@lru_cache(maxsize=64)
def parsed(
    columns: tuple[tuple[str, Feature], ...],
    include: tuple[str, ...],
    test_when: str | None,
    models: tuple[tuple[str, str], ...],
) -> Formulas:
    """The `models` are names with formulas. The one that a study validates has no name."""
    sheet = Sheet(dict(columns))
    scores = {
        name: sheet.add(formula, NUMBER, f"evaluation.compare.{name}" if name else "model")
        for name, formula in models
    }
    risks = {n: sheet.program.add("within", one, numbers=(0, 1)) for n, one in scores.items()}
    criteria = (sheet.add(one, BOOLEAN, f"criterion {n}") for n, one in enumerate(include, 1))
    formulas = Formulas(
        sheet,
        tuple(criteria),
        None if test_when is None else sheet.add(test_when, BOOLEAN, "evaluation.test_when"),
        risks,
        scores,
    )
    sheet.check_conditions()
    return formulas
