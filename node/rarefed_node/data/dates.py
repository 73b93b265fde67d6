"""Cells that hold dates, as days since 1970-01-01. 03/04/2021 is never guessed at."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefed_node.data import codes, complaints
from rarefed_node.data.codes import GAPS, UNREADABLE
from rarefed_node.data.complaints import Complaint
from rarefed_node.data.table import Column, as_text, to_numpy
from rarefed_node.site_file import Rule
from rarefed_shared.arrays import Doubles
from rarefed_shared.columns import value_key
from rarefed_shared.model.inputs import Values

_TIME = r"(\d)[t ,:]+\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[+-]\d\d(:?\d\d)?)?$"
_YEARS = (1850, 2199)
_SURELY_SWAPPED = 5  # different dates that could all be read either way

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_GAP, _NTH = r"[ ./,-]", r"(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_ORDERED = (
    rf"(?P<year>\d{{4}}){_GAP}+(?P<month>\d\d?|[a-z]+){_GAP}+(?P<day>\d\d?)\.?",
    r"(?P<year>(?:18|19|20|21)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_WEEKDAY}(?P<day>\d\d?){_NTH}{_GAP}*(?P<month>[a-z]+){_GAP}*{_YEAR}",
    rf"{_WEEKDAY}(?P<month>[a-z]+){_GAP}*(?P<day>\d\d?){_NTH}{_GAP}+{_YEAR}",
)
_EITHER_ORDER = rf"(?P<day>\d\d?){_GAP}+(?P<month>\d\d?){_GAP}+{_YEAR}"


class Dates(NamedTuple):
    values: Values
    question: Complaint | None = None  # without whose answer the values are not to be used


def _parts(texts: pd.Series[str], pattern: str) -> pd.DataFrame:
    parts = texts.str.extract(f"^{pattern}$").dropna()
    parts["month"] = parts.month.map(lambda one: _MONTHS.get(one, one))
    return pd.DataFrame({key: pd.to_numeric(parts[key], "coerce") for key in parts}, dtype=float)


def _swapped(parts: pd.DataFrame) -> pd.DataFrame:
    return parts.rename(columns={"day": "month", "month": "day"})


def _days(parts: pd.DataFrame, first_year: int | None) -> Doubles:
    """NaN where there is no such day."""
    start = first_year or 2000
    year = parts.year.where(parts.year >= 100, start + (parts.year - start) % 100)
    valid = parts.assign(year=year).where(
        year.between(*_YEARS) & (parts[["day", "month"]] < 99).all(axis=1)
    )
    dates = pd.to_datetime(valid, errors="coerce").to_numpy("datetime64[D]")
    return np.where(np.isnat(dates), np.nan, dates.astype(float))


def _is_month_first(name: str, either: pd.DataFrame, others: pd.DataFrame) -> bool | Complaint:
    """As the column's own values prove. `either` is read with the day first."""
    by_day, by_month = (
        bool(((one.day > 12) & (one.month <= 12)).any()) for one in (either, _swapped(either))
    )
    if by_day and by_month:
        return complaints.MIXED_DATES
    if not (by_day or by_month):
        return complaints.date_order(name) if (either.day != either.month).any() else False
    # A spreadsheet that expects the other order converts just those that it can.
    is_left_as_text = (either[["day", "month"]].max(axis=1) > 12).all()
    swappable = others[others.day != others.month]
    if is_left_as_text and len(swappable) >= _SURELY_SWAPPED and (swappable.day <= 12).all():
        return complaints.swapped_dates(name)
    return by_month


def read(name: str, column: Column, rule: Rule) -> Dates:
    """Any time of day is dropped. Each different text is parsed once."""
    cells = column.cells
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.date32())
    encoded = pc.dictionary_encode(as_text(cells), null_encoding="encode").combine_chunks()
    spelled = pc.utf8_trim(pc.utf8_lower(encoded.dictionary.fill_null("")), ' \t\u00a0"')
    shortened = pc.dictionary_encode(pc.replace_substring_regex(spelled, _TIME, r"\1"))
    meanings = codes.stated(rule)
    keys = map(value_key, shortened.dictionary.to_pylist())
    texts = pd.Series([value_key(meanings.get(key, key) or "") for key in keys], dtype=object)

    ordered = pd.concat([_parts(texts, pattern) for pattern in _ORDERED])
    either, question = _parts(texts, _EITHER_ORDER), None
    month_first = (
        rule.dates == "month-first" if rule.dates else _is_month_first(name, either, ordered)
    )
    if isinstance(month_first, tuple):
        question = month_first
    elif month_first:
        either = _swapped(either)
    parts = pd.concat([ordered, either])
    if not rule.first_year and (parts.year < 100).any():
        question = question or complaints.short_year(name)

    days = np.where(texts.isin(GAPS), np.nan, UNREADABLE)
    if len(parts):
        days[parts.index] = np.nan_to_num(_days(parts, rule.first_year), nan=UNREADABLE)
    if question:
        days[parts.index] = np.nan
    places = to_numpy(shortened.indices)[to_numpy(encoded.indices)]
    return Dates(days.astype(np.float32)[places], question)
