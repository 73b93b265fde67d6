"""One aggregator leads a database. On PostgreSQL others stand by; on SQLite they are refused."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import sqlalchemy as sa

from rarefed_aggregator.store.database import SILENCE_SECONDS, Database
from rarefed_shared.errors import UnavailableError
from rarefed_shared.service.files import exclusive

_LOCK = int.from_bytes(b"rarefed")
_HEARTBEAT_SECONDS = 0.5

# A session's name ends with it, so no dead leader is ever named.
_LEADER = """SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
    AND (classid::bigint << 32 | objid::bigint) = :lock"""


def sole_user(database: Database) -> contextlib.AbstractContextManager[None]:
    if database.file is None:
        return contextlib.nullcontext()
    return exclusive(database.file.with_suffix(".lock"), "aggregator")


@contextlib.asynccontextmanager
async def leading(
    database: Database, name: str, standing_by: AbstractAsyncContextManager[Callable[[str], None]]
) -> AsyncIterator[Callable[[], Awaitable[object]]]:
    """Waits to lead under this `name`, and meanwhile tells `standing_by` the leader's. Yields a
    function that raises UnavailableError once the lead is lost."""
    if database.file:
        await asyncio.to_thread(database.take_over)
        yield asyncio.Event().wait
        return

    # The lock belongs to this session, so it is freed the moment the process dies.
    def connect() -> sa.Connection:
        with database.reading():  # names the cause if the server cannot be reached
            session = database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            session.exec_driver_sql(f"SET idle_session_timeout = '{SILENCE_SECONDS}s'")
        return session

    def ask(query: str) -> object:
        try:
            return session.scalar(sa.text(query), {"name": name, "lock": _LOCK})
        except sa.exc.DBAPIError:
            raise UnavailableError("The connection to the database was lost.") from None

    async def hold() -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            await asyncio.to_thread(ask, "SELECT 1")

    session = await asyncio.to_thread(connect)
    try:
        await asyncio.to_thread(ask, "SELECT set_config('application_name', :name, false)")
        async with standing_by as follow:
            while not await asyncio.to_thread(ask, "SELECT pg_try_advisory_lock(:lock)"):
                follow(str(await asyncio.to_thread(ask, _LEADER) or ""))
                await asyncio.sleep(_HEARTBEAT_SECONDS)
        heartbeat = asyncio.create_task(hold())
        try:
            await asyncio.to_thread(database.take_over)
            yield lambda: heartbeat
        finally:
            database.epoch = None
            heartbeat.cancel()
            await asyncio.gather(heartbeat, return_exceptions=True)
    finally:
        session.invalidate()
        session.close()
