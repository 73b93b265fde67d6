"""Gathering a patient's several rows into one, as REDCap's longitudinal exports need."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rarefed_node.data.table import Table
from rarefed_node.site_file import Take
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.model.inputs import Values

# As its raw and its label exports name them.
REDCAP_EVENT = ("redcap_event_name", "Event Name")
REDCAP_COLUMNS = (
    *REDCAP_EVENT,
    *("redcap_repeat_instrument", "Repeat Instrument"),
    *("redcap_repeat_instance", "Repeat Instance"),
)

_PICKS: dict[Take, str] = {"first": "first", "last": "last", "lowest": "min", "highest": "max"}


class Gathered(NamedTuple):
    values: Values  # (records,)
    conflicts: Mask  # (rows,): those of a record that has different values


def redcap_record_column(table: Table) -> str | None:
    """The record's identifier, if this is a REDCap export with several rows for some record."""
    marks = [place for name in REDCAP_COLUMNS for place in table.find(name)]
    record = min(marks, default=0) - 1  # REDCap puts them straight after the identifier
    if record not in (0, 1):
        return None
    places = table.columns[record].distinct()[1][~table.blank]
    return table.header[record] if len(np.unique(places)) < len(places) else None


def gather(
    values: Values, filled: Mask, records: Indices, count: int, take: Take | None
) -> Gathered:
    """Each of `count` records' value. `values`, `filled` and `records` have an entry for each row.

    Only a record with no `filled` cell takes the meaning of an empty one. -1 is no record.
    """
    has_filled = np.bincount(records[filled & (records >= 0)], minlength=count) > 0
    used = records >= 0
    used[used] = filled[used] | ~has_filled[records[used]]
    groups = pd.Series(values[used]).groupby(records[used])
    picked = groups.agg(_PICKS[take or "first"]).reindex(range(count)).to_numpy()
    conflicts = used & ~np.isnan(values) & (take is None)
    if take is None:
        differs = (groups.min() < groups.max()).reindex(range(count), fill_value=False).to_numpy()
        conflicts[conflicts] = differs[records[conflicts]]
    return Gathered(picked, conflicts)
