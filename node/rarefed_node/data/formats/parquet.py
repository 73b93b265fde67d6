"""A Parquet file, or a folder of them as Spark and Arrow write it."""

from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Column, Table

SUFFIXES = (".parquet", ".pq")

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parts(folder: Path) -> list[Path]:
    """Names that start with _ or . are the writer's own notes."""
    return sorted(
        file
        for file in folder.rglob("*")
        if file.is_file()
        and not any(name.startswith(("_", ".")) for name in file.relative_to(folder).parts)
    )


def read(path: Path) -> Table:
    if (path / "_delta_log").exists():
        what = "it is a Delta table, whose files also hold deleted rows"
        raise DataError(path.name, Fault(what, "Export it as plain Parquet."))
    files = parts(path) if path.is_dir() else [path]
    if not files:
        raise DataError(path.name, Fault("the folder has no Parquet files"))
    # Arrow's own data sets would fill a column that one file lacks with gaps.
    tables = [_part(path, file) for file in files]
    header = tables[0].column_names
    for number, table in enumerate(tables):
        if sorted(table.column_names) != sorted(header):
            detail = f"{files[0].name} and {files[number].name}"
            raise DataError(path.name, Fault("its files have different columns", detail=detail))
        tables[number] = table if table.column_names == header else table.select(header)
    columns = [
        Column.joined([Column.of_arrow(table.column(place)) for table in tables])
        for place in range(len(header))
    ]
    return Table.numbered(path.name, header, columns, sum(table.num_rows for table in tables))


def _part(source: Path, file: Path) -> pa.Table:
    """With a column for each folder named KEY=VALUE that it lies in."""
    try:
        table = pyarrow.parquet.ParquetFile(file).read()
    except pa.ArrowException:
        fault = Fault("it is not a Parquet file, or is damaged")
        if file != source:
            fault = Fault("a file in it is not Parquet, or is damaged", detail=file.name)
        raise DataError(source.name, fault) from None
    for folder in file.relative_to(source).parts[:-1]:
        key, stated, value = map(unquote, folder.partition("="))
        if stated and key not in table.column_names:
            cell = "" if value == _NULL_PARTITION else value
            table = table.append_column(key, pa.repeat(cell, table.num_rows))
    return table
