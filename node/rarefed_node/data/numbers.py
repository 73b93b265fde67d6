"""Cells that hold numbers, with either decimal mark. "1.234" is never guessed at."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from rarefed_node.data import codes
from rarefed_node.data.codes import DOUBTFUL, GAPS, UNREADABLE
from rarefed_node.data.table import Cells, Column, as_text, to_numpy
from rarefed_node.site_file import Rule
from rarefed_shared.columns import EXACT_FROM, LARGEST, value_key
from rarefed_shared.model.inputs import Values

_OTHER = {".": ",", ",": "."}
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_GROUPERS = "'’ \u00a0\u202f"


def _proves_decimal(mark: str) -> str:
    """Numbers that can be read only with `mark` as the decimal mark."""
    m, other = f"[{mark}]", f"[{_OTHER[mark]}]"
    return (
        rf"^[+-]?((0?|\d{{4,}}){m}\d+|\d+{m}(\d{{1,2}}|\d{{4,}})|\d+{m}\d+e[+-]?\d+"
        rf"|\d{{1,3}}({other}\d{{3}})+{m}\d+|\d{{1,3}}({other}\d{{3}}){{2,}})$"
    )


def _any(cells: Cells, pattern: str) -> bool:
    parts = (cells[:200], cells[200:]) if len(cells) > 200 else (cells,) * bool(len(cells))
    return any(pc.any(pc.match_substring_regex(part, pattern)).as_py() for part in parts)


def compact(values: ArrayLike) -> Values:
    """Rounds to float32, which halves a large site's memory. Large values keep every digit, since
    they may differ only in the last ones. The rule is by value, so no other row affects it."""
    values = np.asarray(values)
    with np.errstate(over="ignore", invalid="ignore"):  # R's NA is a signalling NaN
        if not (is_large := np.abs(values) >= EXACT_FROM).any():
            return values.astype(np.float32, copy=False)
        return np.where(is_large, values.astype(np.float64), values.astype(np.float32))


def compact_cells(cells: Cells) -> Cells:
    extremes = pc.min_max(cells).as_py().values()
    return cells if any(abs(x or 0) >= EXACT_FROM for x in extremes) else cells.cast(pa.float32())


def _floats(cells: Cells) -> Values:
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return compact(to_numpy(cells))


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())


def _meanings(column: Column, rule: Rule) -> dict[str, float]:
    """What the site file, or else a label such as "Unknown", says that a cell means."""
    meanings = {
        code: np.nan for code, label in column.labels.items() if value_key(label) in GAPS - DOUBTFUL
    }
    own = {
        key: np.nan if meaning is None or value_key(meaning) in GAPS else _stated_number(meaning)
        for key, meaning in codes.stated(rule).items()
    }
    for code, label in column.labels.items():
        if value_key(label) in own:
            meanings[code] = own[value_key(label)]
    return meanings | own


def _stated_number(text: str) -> float:
    number = codes.as_number(text)
    return UNREADABLE if number is None else number


class Numbers:
    """A column of numbers whose decimal mark may have to be learnt from the rest of the file.

    Each different text is parsed once. Cells that the source stores as numbers have no mark.
    """

    def __init__(self, column: Column, rule: Rule) -> None:
        self._column, self._rule = column, rule
        self.meanings = _meanings(column, rule) if column.labels or rule.recodes else {}
        self._text: Cells = ()
        self.has_text = not column.is_numeric
        if not self.has_text:
            return
        text = as_text(column.cells)
        if column.numbers is not None:
            text = pc.if_else(column.numbers, None, text)
        encoded = pc.dictionary_encode(text, null_encoding="encode").combine_chunks()
        self._places, text = to_numpy(encoded.indices), encoded.dictionary.fill_null("")
        text = pc.utf8_lower(pc.utf8_trim(pc.utf8_trim_whitespace(text), '"'))
        self._spelled = np.full(len(text), -1)  # each text's place among the meanings
        if self.meanings:
            keys = pa.array(map(_squeezed, self.meanings), pa.string())
            squeezed = pc.replace_substring_regex(text, "[\\s\u00a0\u202f]", "")
            self._spelled = to_numpy(pc.index_in(squeezed, keys).fill_null(-1))
        is_gap = to_numpy(pc.is_in(text, pa.array(GAPS))) | (self._spelled >= 0)
        text = pc.if_else(is_gap, None, text)
        if _any(text, f"[−{_GROUPERS}]"):
            text = pc.replace_substring(text, "−", "-")
            for _ in range(2):  # matches cannot overlap, so each pass takes every other group
                text = pc.replace_substring_regex(text, rf"(\d)[{_GROUPERS}](\d{{3}})\b", r"\1\2")
        self._text = text

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that this column's own text proves."""
        return {mark for mark in ".," if _any(self._text, _proves_decimal(mark))}

    @property
    def is_plain(self) -> bool:
        """Whether more cells like these can be parsed as floats with no further thought."""
        try:
            self._column.cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return False
        return True

    def is_undecided(self, dot_may_group: bool) -> bool:
        """Whether its values differ a thousandfold between the two readings, with no proof."""
        doubtful = ".," if dot_may_group else ","
        return not self.marks and _any(self._text, rf"^[+-]?[1-9]\d{{0,2}}[{doubtful}]\d{{3}}$")

    def _parse(self, mark: str) -> Values:
        text, group = self._text, _OTHER[mark]
        misplaced = pc.match_substring(text, group)
        if pc.any(misplaced).as_py():
            grouped = rf"^[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d*)?$"
            regular = pc.match_substring_regex(text, grouped)
            text = pc.if_else(regular, pc.replace_substring(text, group, ""), text)
            text = pc.if_else(pc.and_not(misplaced, regular), "inf", text)
        text = pc.replace_substring(text, ",", ".") if mark == "," else text
        return _floats(pc.if_else(pc.match_substring_regex(text, _PLAIN), text, "inf"))

    def as_written(self, mark: str) -> Values:
        """Before the site file's rule. A cell that is no number under this mark is UNREADABLE."""
        column = self._column
        if column.is_numeric:
            return _floats(column.cells)
        values = self._parse(mark).take(self._places)
        if column.numbers is None:
            return values
        stored = _floats(pc.if_else(column.numbers, column.cells, None))
        return np.where(column.numbers, stored, values)

    def read(self, mark: str) -> Values:
        """In the study's unit. Codes are replaced all at once, so that none is replaced twice."""
        values, rule = self.as_written(mark), self._rule
        if self.meanings:
            written, values = values, values.astype(np.float64)
            spelled = None if self._column.is_numeric else self._spelled.take(self._places)
            for place, (key, meaning) in enumerate(self.meanings.items()):
                if not key:
                    values[self._column.empty()] = meaning
                elif spelled is not None:
                    values[spelled == place] = meaning
                if (number := codes.as_number(key)) is not None:
                    values[written == compact([number])] = meaning
            values = compact(values)
        if rule.scale != 1 or rule.offset:
            values = compact(values.astype(np.float64) * rule.scale + rule.offset)
        huge = np.abs(values) > LARGEST
        return np.where(huge, UNREADABLE, values) if huge.any() else values
