"""The grammar and the types of a formula. Precedence is Python's."""

import difflib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from functools import reduce
from typing import NamedTuple

from rarefed_shared.columns import Feature, name_key, value_key
from rarefed_shared.formulas.program import Name, Program
from rarefed_shared.formulas.tokens import FormulaError, Token, tokens

MAX_DEPTH = 32
DAYS_IN_A_YEAR = 365.25

NUMBER, BOOLEAN, DATE = Feature(type="number"), Feature(type="boolean"), Feature(type="date")

_WORDS = {
    "number": "a number",
    "boolean": "a condition",
    "category": "a category",
    "date": "a date",
}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_OF_ONE_NUMBER: dict[str, Name] = {
    "log": "log",
    "exp": "exp",
    "sqrt": "sqrt",
    "logistic": "logistic",
}
_ARGUMENTS = dict.fromkeys((*_OF_ONE_NUMBER, "abs", "missing"), 1) | dict.fromkeys(
    ("min", "max", "days", "years"), 2
)
_TRUTHS = {"false": 0, "true": 1}
_EPOCH = date(1970, 1, 1)


class Value(NamedTuple):
    place: int  # in the program. Quoted text has none until it is known what it stands for
    kind: Feature | None  # None for quoted text
    token: Token  # where it begins
    is_literal: bool = False


# By the key of each name: its spelling, its place in the program and its kind.
Scope = Mapping[str, tuple[str, int, Feature]]


def parse(formula: str, wanted: Feature, scope: Scope, program: Program) -> int:
    """Adds it to the program, and returns the place of its result."""
    return _Parser(formula, wanted, scope, program).whole()


class _Parser:
    def __init__(self, formula: str, wanted: Feature, scope: Scope, program: Program) -> None:
        self._formula, self._wanted, self._scope = formula, wanted, scope
        self._add, self._constant = program.add, program.constant
        self._tokens, self._depth = tokens(formula)[::-1], 0

    def whole(self) -> int:
        value = self._choice()
        if self._next.kind != "end":
            raise self._error(self._next, "an operator should come here")
        return self._as(value, self._wanted)

    # Tokens.

    @property
    def _next(self) -> Token:
        return self._tokens[-1]

    def _take(self, *symbols: str) -> str | None:
        is_one = self._next.kind == "symbol" and self._next.text in symbols
        return self._tokens.pop().text if is_one else None

    def _require(self, symbol: str) -> None:
        if not self._take(symbol):
            raise self._error(self._next, f'"{symbol}" should come here')

    def _error(self, token: Token, cause: str) -> FormulaError:
        return FormulaError(self._formula, token.at, cause)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._error(self._next, f"a formula nests at most {MAX_DEPTH} levels deep")
        yield
        self._depth -= 1

    # Types.

    def _as(self, value: Value, kind: Feature) -> int:
        """Its place as a value of that kind. A condition also counts as 0 or 1."""
        token, own = value.token, value.kind
        if kind.levels and value.is_literal:
            levels = [value_key(one) for one in kind.levels]
            for spellings in (levels, ["0", "1"] * (kind.type == "boolean")):
                if value_key(token.text) in spellings:
                    return self._constant(spellings.index(value_key(token.text)))
            if kind.values or own is None:
                listed = ", ".join(kind.levels[:12]) + ", …" * (len(levels) > 12)
                raise self._error(token, f"this is not one of the values {listed}")
        if own is None and kind.type == "date":
            with suppress(ValueError):
                if re.fullmatch(r"\d{4}-\d\d-\d\d", token.text):
                    return self._constant((date.fromisoformat(token.text) - _EPOCH).days)
            raise self._error(token, "write a date as 'YYYY-MM-DD'")
        if own and (own.type, kind.type) in ((kind.type,) * 2, ("boolean", "number")):
            if own.values != kind.values:
                raise self._error(token, "this category has other values")
            return value.place
        hint = {
            ("number", "date"): ". Use days(from, to) or years(from, to)",
            ("number", "category"): ". Compare it with one of its values",
            ("date", "number"): ". Write one in quotation marks, as '2020-01-31'",
        }.get((kind.type, own.type if own else ""), "")
        found = _WORDS[own.type] if own else "text"
        raise self._error(token, f"{_WORDS[kind.type]} is needed here, not {found}{hint}")

    def _alike(self, values: list[Value], ordered: bool = False) -> tuple[Feature, list[int]]:
        """As one kind: that of the columns among them."""
        kinds = [one.kind for one in values if one.kind and not one.is_literal]
        kinds = kinds or [one.kind for one in values if one.kind] or [self._wanted]
        kind = kinds[0]
        if kind.type == "boolean" and any(one.kind and one.kind.type == "number" for one in values):
            kind = NUMBER
        if ordered and kind.values:
            raise self._error(values[0].token, "a category has no order. Use == or in")
        return kind, [self._as(one, kind) for one in values]

    # The grammar, loosest first.

    def _choice(self) -> Value:
        """`a if c else b if d else e` is one level deep, so that a score can have many bands."""
        with self._nested():
            values, conditions = [self._either()], []
            while self._take("if"):
                conditions.append(self._as(self._either(), BOOLEAN))
                self._require("else")
                values.append(self._either())
        if not conditions:
            return values[0]
        is_literal = all(one.is_literal for one in values)
        if is_literal and self._depth == 0:
            kind, places = self._wanted, [self._as(one, self._wanted) for one in values]
        else:
            kind, places = self._alike(values)
        place = places.pop()
        while conditions:
            place = self._add("if", conditions.pop(), places.pop(), place)
        return Value(place, kind, values[0].token)

    def _chain(self, part: Callable[[], Value], kind: Feature, *symbols: Name) -> Value:
        value = part()
        while symbol := self._take(*symbols):
            name, left = symbols[symbols.index(symbol)], self._as(value, kind)
            value = Value(self._add(name, left, self._as(part(), kind)), kind, value.token)
        return value

    def _either(self) -> Value:
        return self._chain(lambda: self._chain(self._negation, BOOLEAN, "and"), BOOLEAN, "or")

    def _negation(self) -> Value:
        token = self._next
        if not self._take("not"):
            return self._comparison()
        with self._nested():
            return Value(self._add("not", self._as(self._negation(), BOOLEAN)), BOOLEAN, token)

    def _comparison(self) -> Value:
        first = left = self._sum()
        if symbol := self._take("in", "not"):
            if symbol == "not":
                self._require("in")
            if not (bracket := self._take("[", "(")):
                raise self._error(self._next, "a list should come here, such as ['a', 'b']")
            listed = self._listed("]" if bracket == "[" else ")")
            place = self._add("in", *self._alike([first, *listed])[1])
            return Value(place if symbol == "in" else self._add("not", place), BOOLEAN, first.token)
        places = []
        while symbol := self._take(*_COMPARISONS):
            right = self._sum()
            a, b = self._alike([left, right], ordered=symbol[0] in "<>")[1]
            a, b = (b, a) if symbol in (">", "<=") else (a, b)
            place = self._add("<" if symbol[0] in "<>" else "in", a, b)
            places.append(place if symbol in ("<", ">", "==") else self._add("not", place))
            left = right
        if not places:
            return first
        return Value(reduce(lambda a, b: self._add("and", a, b), places), BOOLEAN, first.token)

    def _sum(self) -> Value:
        return self._chain(lambda: self._chain(self._signed, NUMBER, "*", "/"), NUMBER, "+", "-")

    def _signed(self) -> Value:
        token = self._next
        if not (sign := self._take("-", "+")):
            return self._power()
        with self._nested():
            value = self._signed()
        place = self._as(value, NUMBER)
        if sign == "+":
            return Value(place, NUMBER, token)
        token = token._replace(text=f"-{value.token.text}")  # it may be a category's code
        return Value(self._negative(place), NUMBER, token, value.is_literal)

    def _negative(self, place: int) -> int:
        return self._add("-", self._constant(0), place)

    def _power(self) -> Value:
        value = self._atom()
        if not self._take("**"):
            return value
        with self._nested():
            places = self._as(value, NUMBER), self._as(self._signed(), NUMBER)
        return Value(self._add("**", *places), NUMBER, value.token)

    def _listed(self, end: str) -> list[Value]:
        values = [self._choice()]
        while self._take(","):
            values.append(self._choice())
        self._require(end)
        return values

    def _atom(self) -> Value:
        token = self._next
        if self._take("("):
            value = self._choice()
            self._require(")")
            return value
        if token.kind in ("symbol", "end"):
            raise self._error(token, "a number, a column or a function should come here")
        self._tokens.pop()
        if token.kind == "text":
            return Value(-1, None, token, is_literal=True)
        if token.kind == "number":
            if not math.isfinite(number := float(token.text)):
                raise self._error(token, "this number is too large")
            return Value(self._constant(number), NUMBER, token, is_literal=True)
        return self._call(token) if self._take("(") else self._column(token)

    def _column(self, token: Token) -> Value:
        if (key := name_key(token.text)) in self._scope:
            return Value(*self._scope[key][1:], token)
        if key in _TRUTHS:
            return Value(self._constant(_TRUTHS[key]), BOOLEAN, token)
        near = difflib.get_close_matches(key[:80], self._scope, n=1)
        hint = "Declare it under `columns`, or put text in quotation marks"
        if near:
            hint = f'Did you mean "{self._scope[near[0]][0]}"? If not, declare it under `columns`'
        raise self._error(token, f"there is no such column. {hint}")

    def _call(self, token: Token) -> Value:
        if (name := token.text.lower()) not in _ARGUMENTS:
            raise self._error(
                token, f"there is no such function. There are {', '.join(_ARGUMENTS)}"
            )
        values, takes_more = self._listed(")"), name in ("min", "max")
        if len(values) != (count := _ARGUMENTS[name]) and not (takes_more and values[1:]):
            words = f"{name} takes {count} argument{'s' * (count > 1)}" + " or more" * takes_more
            raise self._error(token, words)
        if takes_more:
            kind, (place, *others) = self._alike(values, ordered=True)
            for other in others:
                order = (other, place) if name == "min" else (place, other)
                place = self._add("if", self._add("<", *order), other, place)
            return Value(place, kind, token)
        if name == "missing":
            place = self._as(values[0], values[0].kind or NUMBER)
            return Value(self._add("missing", place), BOOLEAN, token)
        if name in ("days", "years"):
            start, end = (self._as(one, DATE) for one in values)
            place = self._add("-", end, start)
            if name == "years":
                place = self._add("/", place, self._constant(DAYS_IN_A_YEAR))
            return Value(place, NUMBER, token)
        place = self._as(values[0], NUMBER)
        if name == "abs":
            is_negative = self._add("<", place, self._constant(0))
            return Value(self._add("if", is_negative, self._negative(place), place), NUMBER, token)
        return Value(self._add(_OF_ONE_NUMBER[name], place), NUMBER, token)
