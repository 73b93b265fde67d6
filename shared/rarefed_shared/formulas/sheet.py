"""The formulas over one set of columns, parsed into one program."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from rarefed_shared.columns import LARGEST, Feature, name_key
from rarefed_shared.formulas.parser import parse
from rarefed_shared.formulas.program import Program
from rarefed_shared.formulas.tokens import FormulaError, tokens

MAX_OPERATIONS = 20_000
MAX_CONDITIONS = 300

_CALL = ("symbol", "(")  # a name before it is a function


class Sheet:
    """Raises ValueError, with the place, at any fault."""

    def __init__(self, columns: Mapping[str, Feature]) -> None:
        self.program, self.columns = Program(), columns
        self.derived: dict[str, int] = {}  # the place of each column that has a formula
        self.unbounded: dict[str, int] = {}  # the same, before its range makes gaps
        self._scope: dict[str, tuple[str, int, Feature]] = {}
        self._read_at: dict[str, int] = {}
        for name, column in columns.items():
            if column.formula is None:
                self._declare(name, self._read(name))
        self._sources = len(self.program.operations)
        self._uses = self._named_columns()
        for name in self._in_order():
            column = columns[name]
            self.unbounded[name] = self.add(
                column.formula or "", column, f'the formula of "{name}"'
            )
            self.derived[name] = self._bounded(self.unbounded[name], column)
            self._declare(name, self.derived[name])

    def _declare(self, name: str, place: int) -> None:
        self._scope[name_key(name)] = name, place, self.columns[name]

    def _read(self, name: str) -> int:
        column = self.columns[name]
        place = self._read_at[name] = self.program.add("column", column=name)
        if column.type != "number":
            return place
        place = self.program.add("as typed", place)
        return self._bounded(place, column) if column.range else place

    def _bounded(self, place: int, column: Feature) -> int:
        if column.type != "number":
            return place
        return self.program.add("within", place, numbers=column.range or (-LARGEST, LARGEST))

    def _named_columns(self) -> dict[str, list[str]]:
        """By each derived column."""
        spelled, uses = {name_key(name): name for name in self.columns}, {}
        for name, column in self.columns.items():
            if column.formula is not None:
                try:
                    pairs = pairwise(tokens(column.formula))
                except FormulaError as error:
                    raise ValueError(f'the formula of "{name}": {error}') from None
                keys = (name_key(a.text) for a, b in pairs if a.kind == "name" and b[:2] != _CALL)
                uses[name] = [spelled[key] for key in keys if key in spelled]
        return uses

    def _in_order(self) -> list[str]:
        try:
            return [
                one for one in TopologicalSorter(self._uses).static_order() if one in self._uses
            ]
        except CycleError as error:
            circle = " → ".join(error.args[1][:10])
            raise ValueError(f"a formula needs its own result: {circle}") from None

    def add(self, formula: str, kind: Feature, where: str) -> int:
        """Returns the place of its result. `where` names it in errors."""
        try:
            place = parse(formula, kind, self._scope, self.program)
        except FormulaError as error:
            raise ValueError(f"{where}: {error}") from None
        if not self.program.varies(place):
            raise ValueError(f"{where} uses no column")
        if len(self.program.operations) > self._sources + MAX_OPERATIONS:
            raise ValueError(f"the formulas have more than {MAX_OPERATIONS:,} operations in all")
        return place

    def check_conditions(self) -> None:
        """A node compares each with every other."""
        if len(self.program.conditions(range(len(self.program.operations)))) > MAX_CONDITIONS:
            raise ValueError(f"the formulas have more than {MAX_CONDITIONS} conditions in all")

    def behind(self, names: list[str]) -> dict[str, Feature]:
        """The other columns that the formulas of these use."""
        used, waiting = set[str](), list(names)
        while waiting:
            fresh = set(self._uses.get(waiting.pop(), ())) - used
            used, waiting = used | fresh, [*waiting, *fresh]
        return {name: one for name, one in self.columns.items() if name in used.difference(names)}

    def place(self, name: str) -> int:
        """Of a derived column, or of another as the site has read it."""
        return self.derived[name] if name in self.derived else self._read_at[name]

    def value(self, name: str) -> int:
        """The place that the name has in a formula, after the column's range."""
        return self._scope[name_key(name)][1]

    def sources(self, names: list[str]) -> list[str]:
        """The columns that a site reads in order to have these."""
        derived = self.program.columns(self.derived[n] for n in names if n in self.derived)
        return list(dict.fromkeys([*(n for n in names if n not in self.derived), *derived]))
