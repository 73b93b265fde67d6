"""Opening a site's source, whatever its kind."""

import gzip
import os
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa

from rarefed_node.data import text
from rarefed_node.data.problems import DataError, Fault, NotNowError
from rarefed_node.data.table import (
    HEADER_SEARCH_ROWS,
    Table,
    best_header,
    from_objects,
    loose_key,
)
from rarefed_node.site_file import Query, SiteFile

MAX_BYTES = 8 << 30  # of a file, once unpacked
_MAX_PACKING = 500  # real tables shrink about tenfold
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read(site: SiteFile, columns: Collection[str], numeric: Collection[str] = ()) -> Table:
    """The source's non-empty rows. `columns` are the names by which its header is found, and
    `numeric` the loose keys of those whose text is of no interest once they parse as numbers."""
    source, wanted = site.source, {loose_key(name) for name in columns}
    if isinstance(source, Query):
        return _query(source).without_empty_rows()
    try:
        _check_size(source, source.stat().st_size)
        if source.suffix.lower() in _WORKBOOKS:
            table = _workbook(source, wanted, site.sheet)
        elif source.suffix.lower() in (".parquet", ".pq"):
            table = _parquet(source)
        else:
            table = text.read(source.name, _unpacked(source), wanted, numeric, site.encoding)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "the file is damaged or cut short"
        raise DataError(str(source), Fault(f"it cannot be read: {cause}")) from None
    if (table := table.without_empty_rows()).ends_in_totals():
        fault = Fault("its last row holds totals", "Delete it.", lines=table.lines[-1:].tolist())
        raise DataError(table.name, fault)
    return table


def _check_size(path: Path, unpacked: int) -> None:
    if unpacked > min(MAX_BYTES, max(_MAX_PACKING * path.stat().st_size, 1 << 28)):
        limits = f"{MAX_BYTES >> 30} GiB, or {_MAX_PACKING} times its packed size"
        raise DataError(path.name, Fault(f"it is over the limit of {limits}"))


def _unpacked(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    blocks, size = [], 0
    with gzip.open(path) as file:
        while block := file.read(1 << 24):
            blocks.append(block)
            _check_size(path, size := size + len(block))
    return b"".join(blocks)


def _parquet(path: Path) -> Table:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path).read()
    except pa.ArrowException:
        raise DataError(path.name, Fault("it is not a Parquet file, or is damaged")) from None
    return Table(path.name, table.column_names, table.columns, np.arange(table.num_rows) + 1)


def _workbook(path: Path, wanted: Collection[str], sheet: str | None) -> Table:
    import python_calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(part.file_size for part in archive.infolist()))
        book = python_calamine.CalamineWorkbook.from_path(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(path.name, Fault(f'it has no sheet "{sheet}"'))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in ([sheet] if sheet else book.sheet_names)
        }
    except (python_calamine.CalamineError, zipfile.BadZipFile):
        what = "it is not a workbook, or is damaged or protected by a password"
        raise DataError(path.name, Fault(what)) from None
    headers = {
        name: best_header(rows[:HEADER_SEARCH_ROWS], wanted) for name, rows in sheets.items()
    }
    best = max((score for score, _ in headers.values()), default=0)
    fitting = [name for name, (score, _) in headers.items() if score == best]
    if not best:
        raise text.no_header(path.name, wanted, "One of its sheets needs a header row.")
    if len(fitting) > 1:
        remedy = "Name the one to use in the site file: `sheet: NAME`."
        raise DataError(path.name, Fault("several sheets have the columns", remedy, quoted=fitting))
    top = headers[fitting[0]][1]
    header, *rows = sheets[fitting[0]][top:]
    columns = [from_objects([row[place] for row in rows]) for place in range(len(header))]
    names = [str(cell).removesuffix(".0").strip() for cell in header]
    return Table(path.name, names, columns, np.arange(len(rows)) + top + 2)


def _query(source: Query) -> Table:
    """Runs the query in a session that cannot write. The database's words may quote a value."""
    import sqlalchemy as sa

    name = "the query"
    try:
        url = sa.make_url(source.url)
        if password := os.environ.get("RAREFED_SOURCE_PASSWORD"):
            url = url.set(password=password)
        if url.get_backend_name() == "sqlite":
            file = Path(url.database or "").resolve().as_uri()
            url = sa.URL.create("sqlite", database=file, query={"mode": "ro", "uri": "true"})
        elif url.get_backend_name() in ("postgresql", "postgres"):
            read_only = {"options": "-c default_transaction_read_only=on", "connect_timeout": "10"}
            url = url.set(drivername="postgresql+psycopg").update_query_dict(read_only)
        else:
            raise sa.exc.ArgumentError("no way to keep this database's session read-only")
        engine = sa.create_engine(url, poolclass=sa.NullPool)
    except (sa.exc.ArgumentError, ValueError):
        remedy = "Give postgresql://USER@HOST/NAME or sqlite:///FILE."
        raise DataError(name, Fault("source.url is not understood", remedy)) from None
    try:
        connection = engine.connect()
    except sa.exc.DBAPIError as error:
        raise _down(str(error.orig).partition("\n")[0]) from None
    try:
        with connection:
            result = connection.execution_options(no_parameters=True).exec_driver_sql(source.query)
            header, rows = list(result.keys()), result.fetchall()
    except sa.exc.SQLAlchemyError as error:
        if getattr(error, "connection_invalidated", False):
            raise _down("the connection was lost") from None
        remedy = "It must be one read-only SELECT. `rarefed node check` shows the database's error."
        fault = Fault(
            "the database refused it", remedy, quoted=[str(getattr(error, "orig", error))]
        )
        raise DataError(name, fault) from None
    cells = zip(*rows, strict=True) if rows else [()] * len(header)
    return Table(name, header, [from_objects(one) for one in cells], np.arange(len(rows)) + 1)


def _down(cause: str) -> NotNowError:
    return NotNowError(
        "its database cannot be reached", f"The site's database cannot be reached: {cause}"
    )
