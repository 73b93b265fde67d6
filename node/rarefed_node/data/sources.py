"""Opening a site's source, whatever its kind."""

import gzip
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefed_node.data import settling
from rarefed_node.data.formats import delimited, parquet, statistical, workbook
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Table, loose_key
from rarefed_node.site_file import Query, SiteFile
from rarefed_shared.columns import name_key

MAX_BYTES = 8 << 30  # of a file, once unpacked
_MAX_PACKING = 500  # real tables shrink about tenfold
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


def read(site: SiteFile, columns: Collection[str], numeric: Collection[str] = ()) -> Table:
    """`columns` are the names by which the header is found, and `numeric` the loose keys of those
    whose text is of no use once they parse as numbers."""
    source, wanted = site.source, {loose_key(name) for name in columns}
    if isinstance(source, Query):
        from rarefed_node.data.formats import database  # SQLAlchemy is slow to import

        return database.read(source)
    shows_its_end = source.is_file() and source.suffix.lower() in (
        *workbook.SUFFIXES,
        *parquet.SUFFIXES,
    )
    table = settling.read_whole(source, lambda: _file(source, site, wanted, numeric), shows_its_end)
    _refuse_totals(table)
    return table


def _file(path: Path, site: SiteFile, wanted: Collection[str], numeric: Collection[str]) -> Table:
    suffix = path.suffix.lower()
    try:
        files = parquet.parts(path) if path.is_dir() else [path]
        size = sum(file.stat().st_size for file in files)
        _check_size(path, size, size)
        if path.is_dir() or suffix in parquet.SUFFIXES:
            return parquet.read(path)
        if suffix in statistical.SUFFIXES:
            return statistical.read(path, site.encoding)
        if suffix not in workbook.SUFFIXES:
            return delimited.read(path.name, _unpacked(path, size), site, wanted, numeric)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, size, sum(part.file_size for part in archive.infolist()))
        return workbook.read(path, site, wanted)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "the file is damaged or cut short"
        raise DataError(str(path), Fault(f"it cannot be read: {cause}")) from None


def _check_size(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > min(MAX_BYTES, max(_MAX_PACKING * packed, 1 << 28)):
        limits = f"{MAX_BYTES >> 30} GiB, or {_MAX_PACKING} times its packed size"
        raise DataError(path.name, Fault(f"it is over the limit of {limits}"))


def _unpacked(path: Path, packed: int) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    blocks, size = [], 0
    with gzip.open(path) as file:
        while block := file.read(1 << 24):
            blocks.append(block)
            _check_size(path, packed, size := size + len(block))
    return b"".join(blocks)


def _refuse_totals(table: Table) -> None:
    filled = np.flatnonzero(~table.blank)
    for column in table.columns[:3] if len(filled) > 1 else ():
        if pa.types.is_string(column.cells.type):
            last = column.cells[int(filled[-1])].as_py() or ""
            is_total = name_key(last).rstrip(":") in _TOTALS
            if is_total and pc.sum(pc.equal(column.cells, last)).as_py() == 1:
                rows = table.rows[filled[-1:]].tolist()
                raise DataError(
                    table.name, Fault("its last row holds totals", "Delete it.", rows=rows)
                )
