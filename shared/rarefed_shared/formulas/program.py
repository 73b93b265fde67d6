"""Parsed formulas, as one list of operations in which each comes after its arguments.

Every value is a number for each row, and NaN is a gap. A truth is 0 or 1, a category its place in
the study's list, and a date the days since 1970-01-01.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Arithmetic = Literal["+", "-", "*", "/", "**", "log", "exp", "sqrt", "logistic"]
Logic = Literal["<", "in", "and", "or", "not", "missing", "if"]
Name = Literal["constant", "column", "as typed", "within"] | Arithmetic | Logic

CONDITIONS = ("<", "in", "and", "or", "missing")  # each divides the patients in its own way


class Operation(NamedTuple):
    name: Name
    arguments: tuple[int, ...] = ()  # places in the program
    numbers: tuple[float, ...] = ()  # a constant, or the bounds of "within"
    column: str = ""


class Program:
    """An operation stands once, however many formulas use it."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._places: dict[Operation, int] = {}
        self._varies: list[bool] = []

    def add(
        self, name: Name, *arguments: int, numbers: tuple[float, ...] = (), column: str = ""
    ) -> int:
        operation = Operation(name, arguments, numbers, column)
        if operation not in self._places:
            self._places[operation] = len(self.operations)
            self.operations.append(operation)
            self._varies.append(bool(column) or any(map(self.varies, arguments)))
        return self._places[operation]

    def constant(self, value: float) -> int:
        return self.add("constant", numbers=(value,))

    def varies(self, place: int) -> bool:
        """Whether it depends on any column."""
        return self._varies[place]

    def needed(self, results: Iterable[int]) -> list[int]:
        """These places and all that they are worked out from, in order."""
        seen, waiting = set[int](), list(results)
        while waiting:
            if (place := waiting.pop()) not in seen:
                seen.add(place)
                waiting += self.operations[place].arguments
        return sorted(seen)

    def columns(self, results: Iterable[int]) -> list[str]:
        """Those that a site must read for these results."""
        return [name for place in self.needed(results) if (name := self.operations[place].column)]

    def conditions(self, results: Iterable[int]) -> list[int]:
        return [
            place
            for place in self.needed(results)
            if self.operations[place].name in CONDITIONS and self.varies(place)
        ]
