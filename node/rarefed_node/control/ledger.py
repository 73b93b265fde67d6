"""The record of everything that the node has sent, and of its operator's decisions.

An entry is durable before its message leaves. So after a crash the ledger may list a message that
never arrived, but it never lacks one that did.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Mapping

import safetensors.numpy

from rarefed_node.control.store import now
from rarefed_shared.arrays import Fixed
from rarefed_shared.errors import NotFoundError

_INSERT = (
    "INSERT INTO ledger (at, run_id, kind, masked, bytes, sha256, figures) "
    "VALUES (?, ?, ?, ?, ?, ?, ?)"
)


def record(
    db: sqlite3.Connection,
    run_id: str | None,
    kind: str,
    content: Iterable[memoryview],
    figures: str = "{}",
    masked: bool = False,
) -> int:
    """Returns the size. `figures` is JSON of what the aggregator can read in the content."""
    digest, size = hashlib.sha256(), 0
    for part in content:
        digest.update(part)
        size += part.nbytes
    db.execute(_INSERT, (now(), run_id, kind, masked, size, digest.hexdigest(), figures))
    return size


def keep_terms(db: sqlite3.Connection, parts: Mapping[str, Fixed]) -> None:
    """Those of the newest entry, which the aggregator can read since they are not masked."""
    content = safetensors.numpy.save({name: part for name, part in parts.items() if part.size})
    db.execute("INSERT INTO terms SELECT max(id), ? FROM ledger", (content,))


def terms(db: sqlite3.Connection, entry: int) -> bytes:
    if row := db.execute("SELECT content FROM terms WHERE entry = ?", (entry,)).fetchone():
        return bytes(row["content"])
    raise NotFoundError("This entry has no terms that the aggregator could read.")


def note(db: sqlite3.Connection, decision: str, details: Mapping[str, object]) -> None:
    """An operator's decision. It sends nothing, so its size is 0."""
    record(db, None, f"operator {decision}", (), json.dumps(details))
