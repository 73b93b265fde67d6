"""Patients that a program hands over: a DataFrame, a dict, or a list of dicts."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Column, Names, Table
from rarefed_shared.errors import InputError

_NAME = "The patients"


def read(given: Any, wanted: Collection[str]) -> Table:
    """Only the `wanted` columns. A dict holds one patient's values, or a list for each column."""
    if isinstance(given, pd.Series):
        given = given.to_dict()
    if isinstance(given, Mapping):
        if not any(map(pd.api.types.is_list_like, given.values())):
            return _of_records([given], wanted)
        columns = {name: pd.Series(cells).array for name, cells in given.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise InputError("Each column of the dict needs one value for each patient.")
        given = pd.DataFrame(columns)
    if isinstance(given, pd.DataFrame):
        return _of_frame(given, wanted)
    if isinstance(given, Sequence) and all(isinstance(one, Mapping) for one in given):
        return _of_records(given, wanted)
    raise InputError(
        f"Give a pandas DataFrame, a dict or a list of dicts, not a {type(given).__name__}."
    )


def _of_frame(frame: pd.DataFrame, wanted: Collection[str]) -> Table:
    header = [str(name) for name in frame.columns]
    names = Names(header)
    used = sorted({place for name in wanted for place in names.find(name)})
    columns = [_of_series(frame.iloc[:, place]) for place in used]
    return Table.numbered(_NAME, [header[place] for place in used], columns, len(frame))


def _of_series(series: pd.Series[Any]) -> Column:
    try:
        return Column.of_arrow(pa.chunked_array(pa.array(series, from_pandas=True)))
    except pa.ArrowException, OverflowError:  # a column of mixed types
        return _of_values(series.tolist())


def _of_values(values: list[Any]) -> Column:
    return Column.of_objects([None if v is pd.NA or v is pd.NaT else v for v in values])


def _of_records(patients: Sequence[Mapping[Any, Any]], wanted: Collection[str]) -> Table:
    """A key that one patient lacks is a fault, since it may be misspelt."""
    header = list(dict.fromkeys(wanted))
    cells: list[list[Any]] = [[] for _ in header]
    layouts: dict[tuple[Any, ...], list[Any]] = {}
    for row, patient in enumerate(patients, 1):
        if (keys := tuple(patient)) not in layouts:
            layouts[keys] = [_key(keys, name, row) for name in header]
        for column, key in zip(cells, layouts[keys], strict=True):
            column.append(patient[key])
    return Table.numbered(_NAME, header, list(map(_of_values, cells)), len(patients))


def _key(keys: tuple[Any, ...], name: str, row: int) -> Any:
    if name in keys:
        return name
    places = Names([str(key) for key in keys]).find(name)
    if not places:
        fault = Fault(f'a patient has no "{name}"', "Send null if it is not known.", rows=[row])
    elif len(places) > 1:
        fault = Fault(f'a patient has "{name}" twice, in different spellings', rows=[row])
    else:
        return keys[places[0]]
    raise DataError(_NAME, fault)
