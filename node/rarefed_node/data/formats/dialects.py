"""How each kind of database is made read-only, and made to give up in time.

Limits are set by statements, not as start-up options: those would replace the user's own, and
poolers such as PgBouncer refuse them.
"""

import math
import os
import re
import sqlite3
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa

_CONNECT_SECONDS = "10"
_LOCK_SECONDS = 10


class Dialect:
    """A database that we know nothing about."""

    extra = ""  # the package's extra that brings its driver
    has_read_only_transactions = False

    def url(self, given: sa.URL) -> sa.URL:
        return given

    def restrict(self, connection: sa.Connection, seconds: float) -> None:
        """Begins the transaction in which the query runs."""

    def is_lock(self, error: Any) -> bool:
        return False

    def remedy(self, error: Any) -> str | None:
        return None


def _with_defaults(url: sa.URL, driver: str, **options: str) -> sa.URL:
    """`driver` unless the URL names one, and for that driver the options that the URL lacks."""
    if "+" not in url.drivername:
        url = url.set(drivername=f"{url.drivername}+{driver}")
    return url.set(query={**options, **url.query}) if url.get_driver_name() == driver else url


def _lock_seconds(seconds: float) -> float:
    return min(_LOCK_SECONDS, seconds / 2)


class _PostgreSQL(Dialect):
    has_read_only_transactions = True

    def url(self, given: sa.URL) -> sa.URL:
        # Without an encoding, a SQL_ASCII database would answer in bytes.
        options = {"connect_timeout": _CONNECT_SECONDS, "client_encoding": "utf8"}
        return _with_defaults(given.set(drivername="postgresql"), "psycopg", **options)

    def restrict(self, connection: sa.Connection, seconds: float) -> None:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        # After a first query, nothing can make the transaction writable. A stricter limit stays.
        tighten = sa.text(
            "SELECT set_config(name, least(nullif(setting::int, 0), :limit)::text, true) "
            "FROM pg_settings WHERE name = :name"
        )
        for name, limit in (
            ("lock_timeout", _lock_seconds(seconds)),
            ("statement_timeout", seconds),
        ):
            connection.execute(tighten, {"name": name, "limit": math.ceil(1000 * limit)})

    def is_lock(self, error: Any) -> bool:
        return getattr(error, "sqlstate", None) == "55P03"

    def remedy(self, error: Any) -> str | None:
        if getattr(error, "sqlstate", None) == "22021":
            return "Its text is not UTF-8. Add its encoding to the URL: `?client_encoding=win1252`."
        return None


class _MySQL(Dialect):
    extra = "mysql"
    has_read_only_transactions = True

    def url(self, given: sa.URL) -> sa.URL:
        return _with_defaults(given, "pymysql", connect_timeout=_CONNECT_SECONDS)

    def restrict(self, connection: sa.Connection, seconds: float) -> None:
        limit = f"max_execution_time = {math.ceil(1000 * seconds)}"
        if getattr(connection.dialect, "is_mariadb", False):
            limit = f"max_statement_time = {seconds:f}"
        waits = f"lock_wait_timeout = {math.ceil(_lock_seconds(seconds))}"
        connection.exec_driver_sql(f"SET SESSION {limit}, SESSION {waits}")
        connection.exec_driver_sql("START TRANSACTION READ ONLY")

    def is_lock(self, error: Any) -> bool:
        return bool(error.args[:1] == (1205,))


class _Oracle(Dialect):
    extra = "oracle"
    has_read_only_transactions = True

    def url(self, given: sa.URL) -> sa.URL:
        return _with_defaults(given, "oracledb")

    def restrict(self, connection: sa.Connection, seconds: float) -> None:
        driver: Any = connection.connection.driver_connection
        driver.call_timeout = math.ceil(1000 * seconds)
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")


class _SQLServer(Dialect):
    extra = "mssql"

    def url(self, given: sa.URL) -> sa.URL:
        is_odbc = given.query.keys() & {"driver", "odbc_connect"}
        return _with_defaults(given, "pyodbc" if is_odbc else "pymssql")

    def restrict(self, connection: sa.Connection, seconds: float) -> None:
        connection.exec_driver_sql(f"SET LOCK_TIMEOUT {math.ceil(1000 * _lock_seconds(seconds))}")

    def is_lock(self, error: Any) -> bool:
        return bool(error.args[:1] == (1222,))


class _SQLite(Dialect):
    has_read_only_transactions = True

    def url(self, given: sa.URL) -> sa.URL:
        file = Path(given.database or "").resolve()
        options = {**given.query, "mode": "ro", "uri": "true"}
        if _lacks_wal_index(file):
            # No writer has it open, or the index would be there.
            has_log = Path(f"{file}-wal").exists()
            options |= {"vfs": "unix-none"} if has_log else {"immutable": "1"}
        uri = re.sub("^file://(?!/)", "file:////", file.as_uri())  # SQLite takes no host
        return sa.URL.create("sqlite", database=uri, query=options)

    def restrict(self, connection: sa.Connection, seconds: float) -> None:
        if connection.engine.url.query.get("vfs") == "unix-none":
            connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")  # an index in memory
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(1000 * _lock_seconds(seconds))}")
        driver: Any = connection.connection.driver_connection
        deadline = time.monotonic() + seconds
        driver.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)

    def is_lock(self, error: Any) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _lacks_wal_index(file: Path) -> bool:
    """Whether reading it would need a shared-memory file that cannot be made, as on a read-only
    mount. Byte 18 of a database is 2 in WAL mode."""
    if os.access(file.parent, os.W_OK) or Path(f"{file}-shm").exists():
        return False
    try:
        with file.open("rb") as content:
            return content.read(19)[18:] == b"\2"
    except OSError:
        return False  # connecting will name the cause


_BY_NAME: dict[str, Dialect] = {
    "postgresql": _PostgreSQL(),
    "postgres": _PostgreSQL(),
    "mysql": _MySQL(),
    "mariadb": _MySQL(),
    "oracle": _Oracle(),
    "mssql": _SQLServer(),
    "sqlite": _SQLite(),
}


def of(url: sa.URL) -> Dialect:
    return _BY_NAME.get(url.get_backend_name(), Dialect())
