"""What an administrator with the database in hand can do without a token."""

import secrets
from pathlib import Path

import sqlalchemy as sa

from rarefed_aggregator.access.tokens import Tokens
from rarefed_aggregator.store import tables
from rarefed_aggregator.store.database import Database, default_url
from rarefed_shared.errors import ConflictError, InputError
from rarefed_shared.service.files import replacing, write_private


def _existing(state: Path) -> Database:
    if not (state / "aggregator.db").is_file():
        raise InputError(f"{state} holds no SQLite database of an aggregator.")
    return Database(default_url(state))


def back_up(state: Path, out: Path) -> None:
    database = _existing(state)
    if out.exists() and any(out.iterdir()):
        raise ConflictError(f"{out} is not empty. Back up into a new folder.")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(out / "aggregator.db") as scratch, database.reading() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(scratch),))
    for name in ("secret.key", "admin.token"):
        if (state / name).exists():
            write_private(out / name, (state / name).read_bytes())


def new_admin_token(state: Path, url: str | None) -> str:
    database = Database(url) if url else _existing(state)
    with database.reading() as connection:
        database.epoch = connection.scalar(sa.select(tables.leader.c.epoch))
    return Tokens(database).create(f"recovered-{secrets.token_hex(3)}", "admin", "recovery").token
