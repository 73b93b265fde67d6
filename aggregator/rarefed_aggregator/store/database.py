"""Connections, transactions and migrations. Only the aggregator that leads can write."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from rarefed_aggregator.store import tables
from rarefed_shared.errors import InputError, UnavailableError
from rarefed_shared.service.disks import durable_pragmas

FORMAT = "2"  # the newest migration

# PostgreSQL ends a session that is silent for this long, which frees a frozen leader's locks.
SILENCE_SECONDS = 5

_DEFAULTS = {
    "connect_timeout": str(SILENCE_SECONDS),
    "tcp_user_timeout": str(2 * SILENCE_SECONDS * 1000),
    "keepalives_idle": str(SILENCE_SECONDS),
    "keepalives_interval": "1",
    "client_encoding": "utf8",
}

_NO_RIGHTS = ("42501", "3F000")  # no privilege, and no schema to create tables in

_FENCE = sa.select(tables.leader.c.epoch).with_for_update(read=True)

# A leader that froze in the middle of sending a statement is not idle, so no timeout ends it.
_END_OLD_WRITERS = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE mode = 'RowShareLock' "
    "AND relation = to_regclass('leader') "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class DeposedError(UnavailableError):
    """Another aggregator has taken over this database."""


def default_url(state: Path) -> str:
    return sa.URL.create("sqlite", database=str(state / "aggregator.db")).render_as_string()


class Database:
    def __init__(self, url: str) -> None:
        try:
            parsed = sa.make_url(url)
        except sa.exc.ArgumentError, ValueError:
            parsed = sa.URL.create("unknown")
        self.file: Path | None = None
        self.epoch: int | None = None
        if parsed.get_backend_name() == "sqlite" and parsed.database:
            self.file = Path(parsed.database)
            self.file.touch(mode=0o600)
            self.engine = sa.create_engine(parsed, hide_parameters=True, max_overflow=-1)
            sa.event.listen(self.engine, "connect", partial(_durable_sqlite, self.file))
        elif parsed.get_backend_name() in ("postgresql", "postgres"):
            parsed = parsed.set(
                drivername="postgresql+psycopg", query={**_DEFAULTS, **parsed.query}
            )
            self.engine = sa.create_engine(parsed, hide_parameters=True, pool_pre_ping=True)
            sa.event.listen(self.engine, "connect", _impatient_postgresql)
        else:
            raise InputError("--database takes postgresql://USER@HOST/NAME or sqlite:///FILE.")
        # SQLite has one writer. Queueing here spares its sleeping busy handler.
        self._turn = threading.Lock() if self.file else nullcontext()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.OperationalError, sa.exc.InternalError, sa.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", "every connection is busy")).partition("\n")[0]
            raise UnavailableError(f"The database is unavailable: {cause}") from None
        except sa.exc.ProgrammingError as error:
            if getattr(error.orig, "sqlstate", None) not in _NO_RIGHTS:
                raise
            cause, role = str(error.orig).partition("\n")[0], self.engine.url.username or "ROLE"
            raise InputError(
                f"The database refuses its role: {cause}. Make {role} the owner of the database "
                f"and its tables, or for a new one `GRANT CREATE ON SCHEMA public TO {role}`."
            ) from None

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._turn, self.reading() as connection:
            if self.file:  # the driver would not begin until the first write, nor for DDL
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction. Its lock on the epoch holds off a takeover until it has ended."""
        with self._transaction() as connection:
            if connection.scalar(_FENCE) != self.epoch:
                raise DeposedError("Another aggregator has taken over. Try again.")
            yield connection

    def take_over(self) -> None:
        """Migrates if need be, and starts a new epoch in which no earlier leader can commit."""
        with self._transaction() as connection:
            if not self.file:
                connection.execute(_END_OLD_WRITERS)
            _migrate(connection)
            epoch = tables.leader.c.epoch
            update = sa.update(tables.leader).values(epoch=epoch + 1).returning(epoch)
            self.epoch = connection.scalar(update)


def record(connection: sa.Connection, actor: str, action: str, subject: str) -> None:
    """Adds to the audit log, in the transaction of the action itself."""
    entry = {"at": datetime.now(UTC), "actor": actor, "action": action, "subject": subject}
    connection.execute(sa.insert(tables.audit), entry)


def _durable_sqlite(file: Path, connection: Any, _: object) -> None:
    """Large pages, which only a new file takes, make a large model quicker to write."""
    for pragma in ("page_size=65536", *durable_pragmas(file), "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _impatient_postgresql(connection: Any, _: object) -> None:
    """A statement, since a start-up option would replace the user's own."""
    connection.execute(f"SET idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s'")
    connection.commit()


def _in_public_schema(connection: sa.Connection) -> bool:
    names = sa.inspect(connection).get_table_names("public")
    return {"alembic_version", tables.leader.name} <= set(names)


def _migrate(connection: sa.Connection) -> None:
    version = None
    if sa.inspect(connection).has_table("alembic_version"):
        version = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if version == FORMAT:
        return
    if not version and connection.dialect.name == "postgresql" and _in_public_schema(connection):
        raise InputError(
            'The database has an aggregator\'s tables in the schema "public", which the search '
            "path hides. Move them to the schema that the URL names, or take it out of the URL."
        )
    if version and int(version) > int(FORMAT):
        raise InputError(
            f"The database has format {version}, from a newer Rarefed. Upgrade this one."
        )
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations")).replace("%", "%%")
    settings.set_main_option("script_location", scripts)
    command.upgrade(settings, FORMAT)
