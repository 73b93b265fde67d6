"""API tokens, of which only hashes are stored, and the audit log of what their holders did."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import sqlalchemy as sa

from rarefed_aggregator.store.database import Database, record
from rarefed_aggregator.store.tables import audit, tokens
from rarefed_shared import views
from rarefed_shared.errors import ConflictError, ForbiddenError, NotFoundError, UnauthorizedError
from rarefed_shared.service.files import write_private

_RANK = get_args(views.Role)  # each role can do what those before it can
_BY_HASH = sa.select(tokens).where(tokens.c.sha256 == sa.bindparam("sha256"))


def _hash(token: str) -> str:
    # A token is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()


def _fresh() -> str:
    return "rarefed_" + secrets.token_urlsafe(32)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def ensure_admin(self, file: Path, given: str | None) -> None:
        """Makes the first token of an empty database: `given`, or a new one."""
        with self._database.writing() as connection:
            if connection.execute(sa.select(tokens)).first() is None:
                token = given or _fresh()
                write_private(file, token.encode())  # before the commit, or a crash would lose it
                _insert(connection, "admin", "admin", token, "aggregator")

    def create(self, name: str, role: views.Role, actor: str) -> views.NewToken:
        with self._database.writing() as connection:
            if connection.execute(sa.select(tokens).where(tokens.c.name == name)).first():
                raise ConflictError(f'There is already a token named "{name}".')
            return _insert(connection, name, role, _fresh(), actor)

    def authorize(self, token: str, role: views.Role) -> views.Token:
        """The token's record, if it has `role` or a higher one."""
        with self._database.reading() as connection:
            row = connection.execute(_BY_HASH, {"sha256": _hash(token)}).first()
        if row is None:
            raise UnauthorizedError("The token is wrong or has been revoked.")
        if _RANK.index(row.role) < _RANK.index(role):
            raise ForbiddenError(f"This needs the role {role}; the token's role is {row.role}.")
        return views.Token.model_validate(row, from_attributes=True)

    def revoke(self, name: str, actor: str) -> None:
        with self._database.writing() as connection:
            query = sa.select(tokens.c.name, tokens.c.role).with_for_update()
            roles = {row.name: row.role for row in connection.execute(query)}
            if roles.pop(name, None) is None:
                raise NotFoundError(f'There is no token named "{name}".')
            if "admin" not in roles.values():
                raise ConflictError("This is the last admin token. Create another first.")
            connection.execute(sa.delete(tokens).where(tokens.c.name == name))
            record(connection, actor, "revoke token", name)

    def rows(self, after: int, limit: int) -> Sequence[sa.Row[Any]]:
        query = sa.select(tokens).where(tokens.c.number > after).order_by(tokens.c.number)
        with self._database.reading() as connection:
            return connection.execute(query.limit(limit)).all()

    def audit(self, after: int, limit: int, newest_first: bool) -> Sequence[sa.Row[Any]]:
        query = sa.select(audit).order_by(audit.c.id.desc() if newest_first else audit.c.id)
        if after:
            query = query.where(audit.c.id < after if newest_first else audit.c.id > after)
        with self._database.reading() as connection:
            return connection.execute(query.limit(limit)).all()


def _insert(
    connection: sa.Connection, name: str, role: views.Role, token: str, actor: str
) -> views.NewToken:
    values = {"name": name, "role": role, "created_at": datetime.now(UTC)}
    connection.execute(sa.insert(tokens), values | {"sha256": _hash(token)})
    record(connection, actor, f"create {role} token", name)
    return views.NewToken.model_validate(values | {"token": token})
