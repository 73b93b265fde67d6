"""Database format 1."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def upgrade() -> None:
    text, time, integer = sa.Text, sa.DateTime, sa.Integer
    leader = op.create_table(
        "leader",
        sa.Column("id", integer, primary_key=True, autoincrement=False),
        *_required(epoch=sa.BigInteger),
    )
    op.bulk_insert(leader, [{"id": 1, "epoch": 0}])
    op.create_table(
        "authority",
        sa.Column("id", integer, primary_key=True, autoincrement=False),
        *_required(certificate=text, encrypted_key=text),
    )
    op.create_table(
        "sites",
        sa.Column("number", integer, primary_key=True),
        *_required(name=text, status=text, invitation_serial=text, expires_at=time),
        sa.Column("certificate", text),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "tokens",
        sa.Column("number", integer, primary_key=True),
        *_required(name=text, role=text, sha256=text, created_at=time),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("sha256"),
    )
    op.create_table(
        "audit",
        sa.Column("id", integer, primary_key=True),
        *_required(at=time, actor=text, action=text, subject=text),
    )
    op.create_table(
        "runs",
        sa.Column("number", integer, primary_key=True),
        sa.Column("idempotency_key", text, unique=True),
        *_required(id=text, name=text, created_at=time, status=text, round=integer),
        *_required(rounds=integer, commits=sa.BigInteger, state=text),
        sa.UniqueConstraint("id"),
    )
    op.create_index("ix_runs_status", "runs", ["status"])
    for name, key, content in (
        ("blobs", text, sa.LargeBinary),
        ("rounds", integer, text),
        ("events", integer, text),
    ):
        op.create_table(
            name,
            sa.Column(
                "run_id", text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True
            ),
            sa.Column("key", key, primary_key=True, autoincrement=False),
            *_required(content=content),
        )
    _make_audit_append_only()
    if op.get_bind().dialect.name == "postgresql":
        # Weights do not compress, and trying to costs more than writing them.
        op.execute("ALTER TABLE blobs ALTER content SET STORAGE EXTERNAL")


def _make_audit_append_only() -> None:
    message = "'the audit log is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for verb in ("UPDATE", "DELETE"):
            op.execute(
                f"CREATE TRIGGER audit_no_{verb.lower()} BEFORE {verb} ON audit "
                f"BEGIN SELECT RAISE(ABORT, {message}); END"
            )
        return
    op.execute(
        "CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN RAISE EXCEPTION {message}; END $$"
    )
    op.execute(
        "CREATE TRIGGER audit_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit "
        "FOR EACH STATEMENT EXECUTE FUNCTION refuse_audit_change()"
    )
