"""What each operation means, written once in ONNX's operators. NumPy runs the same.

A gap in an argument makes a gap, unless the other side settles an `and` or an `or`, or it is in the
branch that an `if` does not take. So does any result that is not finite.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple, assert_never

import numpy as np

from rarefed_shared.arrays import Doubles
from rarefed_shared.columns import EXACT_FROM
from rarefed_shared.formulas.program import Operation, Program
from rarefed_shared.formulas.sheet import Sheet
from rarefed_shared.model.inputs import Columns

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "log": "Log", "exp": "Exp"}
_EQUAL_WITHIN = 1e-13  # so that 0.1 + 0.2 == 0.3
_DIGITS = 7  # that float32 keeps of a typed number

_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Log": np.log,
    "Exp": np.exp,
    "Sqrt": np.sqrt,
    "Abs": np.abs,
    "Round": np.rint,
    "Less": np.less,
    "Or": np.logical_or,
    "IsNaN": np.isnan,
    "Where": np.where,
}


class Maths[T](NamedTuple):
    """Values are 64-bit."""

    apply: Callable[..., T]  # an operator's name, then its arguments
    constant: Callable[[float], T]
    column: Callable[[str], T]


def _meaning[T](operation: Operation, values: list[T], maths: Maths[T]) -> T:
    def x(operator: str, *arguments: T | float) -> T:
        given = (maths.constant(one) if type(one) in (int, float) else one for one in arguments)  # type: ignore[arg-type]
        return maths.apply(operator, *given)

    def finite(value: T) -> T:
        return x("Where", x("Less", x("Abs", value), 1e300), value, math.nan)

    def unless_gap(value: T, *arguments: T) -> T:
        gaps = reduce(partial(x, "Or"), (x("IsNaN", one) for one in arguments))
        return x("Where", gaps, math.nan, value)

    def less(a: T | float, b: T | float) -> T:
        slack = x("Mul", x("Add", x("Add", x("Abs", a), x("Abs", b)), 1), _EQUAL_WITHIN)
        return x("Less", slack, x("Sub", b, a))

    match operation.name:
        case "constant":
            return maths.constant(operation.numbers[0])
        case "column":
            return maths.column(operation.column)
        case "as typed":  # as float32, 1.3 is 1.29999995, and would fail `>= 1.3`
            size = x("Abs", values[0])
            power = x("Round", x("Sub", _DIGITS - 0.5, x("Div", x("Log", size), math.log(10))))
            scale = x("Pow", 10, power)
            typed = x("Div", x("Round", x("Mul", values[0], scale)), scale)
            keeps = x("Or", x("Less", size, 1e-15), x("Less", EXACT_FROM, size))
            return x("Where", keeps, values[0], typed)
        case "within":
            low, high = operation.numbers
            outside = x("Or", less(values[0], low), less(high, values[0]))
            return x("Where", outside, math.nan, values[0])
        case "+" | "-" | "*" | "/" | "log" | "exp":
            return finite(x(_OPERATORS[operation.name], *values))
        case "sqrt":
            return x("Sqrt", *values)
        case "**":
            return unless_gap(finite(x("Pow", *values)), *values)
        case "logistic":
            return x("Div", 1, x("Add", 1, x("Exp", x("Sub", 0, *values))))
        case "<":
            return unless_gap(x("Where", less(*values), 1, 0), *values)
        case "in":
            (value, *listed), found = values, maths.constant(0)
            for one in listed:
                found = x("Where", x("Or", less(value, one), less(one, value)), found, 1)
            return unless_gap(found, *values)
        case "and":
            is_false = x("Or", *(x("Less", one, 0.5) for one in values))
            return x("Where", is_false, 0, x("Mul", *values))
        case "or":
            is_true = x("Or", *(x("Less", 0.5, one) for one in values))
            return x("Where", is_true, 1, x("Add", *values))
        case "not":
            return x("Sub", 1, *values)
        case "missing":
            return x("Where", x("IsNaN", *values), 1, 0)
        case "if":
            return unless_gap(x("Where", x("Less", 0.5, values[0]), *values[1:]), values[0])
        case _:
            assert_never(operation.name)


def walk[T](program: Program, results: Collection[int], maths: Maths[T]) -> Iterator[tuple[int, T]]:
    """Each place that the results need, with its value. None is held beyond its last use."""
    needed, held = program.needed(results), dict[int, T]()
    last_use = {one: place for place in needed for one in program.operations[place].arguments}
    for place in needed:
        operation = program.operations[place]
        value = _meaning(operation, [held[one] for one in operation.arguments], maths)
        for one in set(operation.arguments):
            if last_use[one] == place:
                del held[one]
        if place in last_use:
            held[place] = value
        yield place, value


def _apply(operator: str, *arguments: Doubles) -> Any:
    with np.errstate(all="ignore"):
        return _NUMPY[operator](*arguments)


def on_rows(columns: Columns) -> Maths[Doubles]:
    return Maths(_apply, lambda value: np.array(value, float), lambda n: columns[n].astype(float))


def values[T](program: Program, results: Mapping[T, int], columns: Columns) -> dict[T, Doubles]:
    """Each result for every row."""
    places = set(results.values())
    found = {
        place: one for place, one in walk(program, places, on_rows(columns)) if place in places
    }
    return {name: found[place] for name, place in results.items()}


def with_derived(sheet: Sheet, names: Collection[str], columns: Columns) -> Columns:
    """The columns, and those of the `names` that have a formula."""
    wanted = {name: sheet.derived[name] for name in names if name in sheet.derived}
    return {**columns, **values(sheet.program, wanted, columns)} if wanted else columns
