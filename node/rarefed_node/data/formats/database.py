"""One SELECT on any database that SQLAlchemy reaches, read-only and with a time limit.

The database's own words may quote a value, so only `node check` shows them.
"""

import os
import threading
import time
from concurrent.futures import Future

import sqlalchemy as sa
from sqlparse import lexer, tokens

from rarefed_node.data.formats import dialects
from rarefed_node.data.formats.dialects import Dialect
from rarefed_node.data.problems import DataError, Fault, NotNowError
from rarefed_node.data.table import Column, Table
from rarefed_node.site_file import Query

_NAME = "the query"
_ONE_SELECT = "It must be one read-only SELECT."
_CHUNK_ROWS = 20_000
_GRACE_SECONDS = 2  # for the server's own limit to strike first

# Refused where there is no read-only transaction. SQL Server needs no semicolon before them.
_WRITING = frozenset(
    "INSERT UPDATE DELETE MERGE TRUNCATE CREATE ALTER DROP GRANT REVOKE DENY COMMIT ROLLBACK "  # noqa: SIM905
    "EXEC EXECUTE CALL DBCC BACKUP RESTORE KILL SHUTDOWN OPENQUERY OPENROWSET".split()
)


def read(source: Query) -> Table:
    dialect, engine = _engine(source.url)
    query = _one_select(source.query, dialect.has_read_only_transactions)
    result: Future[Table] = Future()

    def fetch() -> None:
        try:
            result.set_result(_fetch(dialect, engine, query, source.timeout_seconds))
        except Exception as error:
            result.set_exception(error)

    # No server can enforce its limit over a dead link, and some have none. The thread is left.
    threading.Thread(target=fetch, daemon=True).start()
    try:
        return result.result(source.timeout_seconds + _GRACE_SECONDS)
    except TimeoutError:
        raise _too_slow(source.timeout_seconds) from None


def _engine(text: str) -> tuple[Dialect, sa.Engine]:
    try:
        url = sa.make_url(text)
        dialect = dialects.of(url)
        if (password := os.environ.get("RAREFED_SOURCE_PASSWORD")) and url.username:
            url = url.set(password=password)
        return dialect, sa.create_engine(dialect.url(url), poolclass=sa.NullPool)
    except ImportError as error:
        extra = f", or Rarefed with its `{dialect.extra}` extra" if dialect.extra else ""
        fault = Fault("its database driver is not installed", f"Install {error.name}{extra}.")
    except sa.exc.ArgumentError, ValueError:
        remedy = "Give a SQLAlchemy URL, such as postgresql://USER@HOST/NAME or sqlite:///FILE."
        fault = Fault("source.url is not understood", remedy)
    raise DataError(_NAME, fault)


def _one_select(query: str, guarded: bool) -> str:
    """The query without its closing semicolon, which some databases refuse."""
    parts: list[tuple[object, str]] = list(lexer.tokenize(query))  # type: ignore[no-untyped-call]
    while parts and (parts[-1][1] == ";" or _is_filler(parts[-1][0])):
        parts.pop()
    words = [text.upper().split()[0] for kind, text in parts if not _is_filler(kind)]
    first = next((word for word in words if word != "("), "")
    refused = {";", "INTO"} | (set() if guarded else _WRITING)
    if first not in ("SELECT", "WITH", "TABLE", "VALUES") or refused.intersection(words):
        raise DataError(_NAME, Fault("it could write, or is several statements", _ONE_SELECT))
    return "".join(text for _, text in parts)


def _is_filler(kind: object) -> bool:
    return kind in tokens.Whitespace or kind in tokens.Comment


def _fetch(dialect: Dialect, engine: sa.Engine, query: str, seconds: float) -> Table:
    deadline = time.monotonic() + seconds
    try:
        connection = engine.connect()
    except sa.exc.DBAPIError as error:
        raise _down(str(error.orig).partition("\n")[0]) from None
    except TypeError:
        raise DataError(_NAME, Fault("source.url has an option that its driver lacks")) from None
    try:
        with connection:  # it is never committed
            dialect.restrict(connection, seconds)
            options = {"no_parameters": True, "stream_results": True}
            result = connection.exec_driver_sql(query, execution_options=options)
            header, rows = list(result.keys()), 0
            parts: list[list[Column]] = [[] for _ in header]
            for chunk in result.partitions(_CHUNK_ROWS):
                if time.monotonic() > deadline:
                    connection.invalidate()  # closing a cursor would fetch the rest
                    raise _too_slow(seconds)
                rows += len(chunk)
                for part, cells in zip(parts, zip(*chunk, strict=True), strict=True):
                    part.append(Column.of_objects(cells))
    except sa.exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", error)
        if dialect.is_lock(cause):
            message = "A table of the site's database is locked by another program."
            raise NotNowError("source-unavailable", "its database is locked", message) from None
        if time.monotonic() >= deadline:
            raise _too_slow(seconds) from None
        if getattr(error, "connection_invalidated", False):
            raise _down("the connection was lost") from None
        remedy = dialect.remedy(cause) or f"{_ONE_SELECT} `rarefed node check` shows the error."
        fault = Fault("the database refused it", remedy, quoted=[str(cause)])
        raise DataError(_NAME, fault) from None
    columns = [Column.joined(part or [Column.of_objects([])]) for part in parts]
    return Table.numbered(_NAME, header, columns, rows)


def _too_slow(seconds: float) -> DataError:
    remedy = "Make it quicker, or raise `source.timeout_seconds` in the site file."
    return DataError(_NAME, Fault(f"it passed its time limit of {seconds:g} seconds", remedy))


def _down(cause: str) -> NotNowError:
    return NotNowError(
        "source-unavailable",
        "its database cannot be reached",
        f"The site's database cannot be reached: {cause}",
    )
