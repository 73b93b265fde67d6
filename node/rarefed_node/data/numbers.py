"""Cells that hold numbers, with either decimal mark. "1.234" is never guessed at."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from rarefed_node.data import codes
from rarefed_node.data.codes import MISSING, UNREADABLE
from rarefed_node.data.table import Cells, to_numpy
from rarefed_node.site_file import Rule
from rarefed_shared.model.inputs import Values

LARGEST = 1e12
_EXACT_FROM = 2.0**17

_OTHER = {".": ",", ",": "."}
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_COMMON_GAPS = ("NA", "N/A", "NULL", "?")


def _proves_decimal(mark: str) -> str:
    """Numbers that can be read only with `mark` as the decimal mark."""
    m, other = f"[{mark}]", f"[{_OTHER[mark]}]"
    return (
        rf"^[+-]?((0?|\d{{4,}}){m}\d+|\d+{m}(\d{{1,2}}|\d{{4,}})|\d+{m}\d+e[+-]?\d+"
        rf"|\d{{1,3}}({other}\d{{3}})+{m}\d+|\d{{1,3}}({other}\d{{3}}){{2,}})$"
    )


def _any(cells: Cells, pattern: str) -> bool:
    return any(
        pc.any(pc.match_substring_regex(part, pattern, ignore_case=True)).as_py()
        for part in (cells[:200], cells)
    )


def _blank(cells: Cells, spellings: Iterable[str]) -> Cells:
    found = pc.is_in(cells, pa.array(spellings, pa.string()))
    return pc.if_else(found, None, cells) if pc.any(found).as_py() else cells


def compact(values: ArrayLike) -> Values:
    """Rounds to float32, which halves a large site's memory. Large values keep every digit, since
    they may differ only in the last ones. The rule is by value, so no other row affects it."""
    values = np.asarray(values)
    if not np.fmax.reduce(np.abs(values), initial=0) >= _EXACT_FROM:
        return values.astype(np.float32, copy=False)
    with np.errstate(over="ignore"):
        return np.where(
            np.abs(values) >= _EXACT_FROM, values.astype(np.float64), values.astype(np.float32)
        )


def compact_cells(cells: Cells) -> Cells:
    extremes = pc.min_max(cells).as_py().values()
    return cells if any(abs(x or 0) >= _EXACT_FROM for x in extremes) else cells.cast(pa.float32())


def _floats(cells: Cells) -> Values:
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return compact(to_numpy(cells))


class Column:
    """A column of numbers whose decimal mark may have to be learnt from the rest of the file."""

    def __init__(self, cells: Cells, rule: Rule) -> None:
        self._rule = rule
        self._plain: Values | None = None
        kind = cells.type
        if (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not rule.values:
            self._plain, self._text = _floats(cells), pa.chunked_array([], pa.string())
            return
        self._text = codes.as_text(cells)
        if not rule.values:
            self._plain = self._try_plain()
        if self._plain is None:
            self._text = self._tidy(self._text)

    def _try_plain(self) -> Values | None:
        """The fast path. A cast that fails is slow, so the first rows are tried alone."""
        try:
            sample = self._text[:1000]
            _floats(blanked := _blank(sample, _COMMON_GAPS))
            has_gaps = blanked is not sample
            return _floats(_blank(self._text, _COMMON_GAPS) if has_gaps else self._text)
        except pa.ArrowInvalid:
            return None

    def _tidy(self, text: Cells) -> Cells:
        text = pc.utf8_lower(pc.utf8_trim(pc.utf8_trim_whitespace(text), '"'))
        for local, meaning in self._rule.values.items():
            text = pc.if_else(pc.equal(text, local.lower()), meaning, text)
        text = _blank(text, [*MISSING, *(code.lower() for code in self._rule.missing)])
        if _any(text, "[−'’ \u00a0\u202f]"):
            text = pc.replace_substring(text, "−", "-")
            for _ in range(2):  # matches cannot overlap, so each pass takes every other group
                text = pc.replace_substring_regex(
                    text,
                    "(\\d)['’ \u00a0\u202f](\\d{3})\\b",
                    r"\1\2",
                )
        return text

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that this column's own values prove."""
        tried = "." if self._plain is not None else ".,"
        return {mark for mark in tried if _any(self._text, _proves_decimal(mark))}

    def is_plain(self, dot_may_group: bool) -> bool:
        """Whether more cells like these can be parsed as floats with no further thought."""
        no_words = not _any(self._text, "^[n?]")
        return self._plain is not None and no_words and (not dot_may_group or bool(self.marks))

    @property
    def proves_comma(self) -> bool:
        return self._plain is None and self.marks == {","}

    def undecided(self, dot_may_group: bool) -> bool:
        """Whether its values differ a thousandfold between the two readings, with no proof."""
        doubtful = ("." if dot_may_group else "") + ("," if self._plain is None else "")
        return bool(
            doubtful
            and not self.marks
            and _any(self._text, rf"^[+-]?[1-9]\d{{0,2}}[{doubtful}]\d{{3}}$")
        )

    def read(self, mark: str) -> Values:
        """In the site's own unit. A cell that is no number under this mark is UNREADABLE."""
        if self._plain is not None and (mark == "." or not len(self._text)):
            return self._plain
        text = self._text if self._plain is None else self._tidy(self._text)
        group = _OTHER[mark]
        misplaced = pc.match_substring(text, group)
        if pc.any(misplaced).as_py():
            grouped = rf"^[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d*)?$"
            regular = pc.match_substring_regex(text, grouped)
            text = pc.if_else(regular, pc.replace_substring(text, group, ""), text)
            text = pc.if_else(pc.and_not(misplaced, regular), "inf", text)
        text = pc.replace_substring(text, ",", ".") if mark == "," else text
        return _floats(pc.if_else(pc.match_substring_regex(text, _PLAIN), text, "inf"))


def convert(values: Values, rule: Rule) -> Values:
    """From the site's unit and missing-value codes to the study's."""
    for code in rule.missing:
        try:
            values = np.where(values == compact([float(code.replace(",", "."))]), np.nan, values)
        except ValueError:
            continue  # a code in words, which was blanked as text
    if rule.scale != 1 or rule.offset:
        values = compact(values.astype(np.float64) * rule.scale + rule.offset)
    huge = np.abs(values) > LARGEST
    return np.where(huge, UNREADABLE, values) if huge.any() else values


def of_cell(cell: float | bool | str | None, rule: Rule) -> float:
    """One JSON value in the site's own unit. As text, it has a decimal point."""
    if isinstance(cell, str):
        return float(Column(pa.chunked_array([[cell]]), rule).read(".")[0])
    return np.nan if cell is None else UNREADABLE if isinstance(cell, bool) else cell
