"""SAS, SPSS and Stata files, with their value labels and declared missing codes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Column, Table, cell_text

_READERS: dict[str, tuple[str, Callable[..., Any]]] = {
    ".sav": ("an SPSS", pyreadstat.read_sav),
    ".zsav": ("an SPSS", pyreadstat.read_sav),
    ".dta": ("a Stata", pyreadstat.read_dta),
    ".sas7bdat": ("a SAS", pyreadstat.read_sas7bdat),
    ".xpt": ("a SAS transport", pyreadstat.read_xport),
}
SUFFIXES = tuple(_READERS)

_CARD_BYTES = 80  # a transport file is made of records of this length
_WIDTH = "0123456789."  # what may follow the name of a SAS format
_MEMBER = b"HEADER RECORD*******MEMB"


def read(path: Path, encoding: str | None) -> Table:
    suffix = path.suffix.lower()
    kind, reader = _READERS[suffix]
    options = {"output_format": "dict", "encoding": encoding}
    if suffix == ".xpt":
        _check_transport(path)
    try:
        cells, about = reader(
            path, **options, **({} if suffix == ".xpt" else {"user_missing": True})
        )
        # The library knows each format's rules for declared codes, and blanks them by default.
        declares = about.missing_ranges or about.missing_user_values
        blanked = reader(path, **options)[0] if declares else cells
        labels = about.variable_value_labels or _catalog_labels(path, about, encoding)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        remedy = (
            "If its text is in another encoding than it states, set `encoding` in the site file."
        )
        what = f"it is not {kind} file, or is damaged or cut short"
        raise DataError(path.name, Fault(what, remedy, quoted=[str(error)])) from None
    columns = [
        replace(
            _column(cells[name], blanked[name]),
            labels={cell_text(code) or "": label for code, label in labels.get(name, {}).items()},
        )
        for name in cells
    ]
    return Table.numbered(path.name, list(cells), columns, len(next(iter(cells.values()), ())))


def _check_transport(path: Path) -> None:
    """The format states no length, and the library would read a second table as more rows."""
    content = path.read_bytes()
    if len(content) % _CARD_BYTES:
        raise DataError(path.name, Fault("it is not a SAS transport file, or is cut short"))
    if content.count(_MEMBER) > 1:
        raise DataError(path.name, Fault("it holds several tables", "Export one alone."))


def _column(stored: list[Any], blanked: list[Any]) -> Column:
    """A declared code becomes NaN, so that it stays a gap where an empty cell has a meaning."""
    column = Column.of_objects(blanked)
    if stored is blanked:
        return column
    declared = column.empty() & np.array([bool(cell_text(cell)) for cell in stored], bool)
    gap = pa.scalar(np.nan).cast(column.cells.type)
    return replace(column, cells=pc.if_else(declared, gap, column.cells))


def _catalog_labels(path: Path, about: Any, encoding: str | None) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a catalog beside the data."""
    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    catalog = next(filter(Path.is_file, catalogs), None)
    if catalog is None or path.suffix.lower() != ".sas7bdat":
        return {}
    stored = pyreadstat.read_sas7bcat(catalog, encoding, "dict")[1].value_labels
    formats = {name.rstrip(_WIDTH): labels for name, labels in stored.items()}
    return {
        column: formats.get(name.rstrip(_WIDTH), {})
        for column, name in about.variable_to_label.items()
    }
