"""The node's durable state: one SQLite file, used through one connection."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from rarefed_shared.errors import InputError, UnavailableError
from rarefed_shared.service.disks import durable_pragmas

# Script n takes the file from format n − 1 to format n, which SQLite keeps as its user_version.
_MIGRATIONS = (
    """
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE studies (
        number INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, study TEXT NOT NULL,
        first_seen TEXT NOT NULL, roster TEXT NOT NULL, masked INTEGER NOT NULL,
        rounds_asked INTEGER NOT NULL, rounds_approved INTEGER NOT NULL DEFAULT 0,
        approved_unmasked INTEGER NOT NULL DEFAULT 0, allow_overlap INTEGER NOT NULL DEFAULT 0,
        rejection TEXT
    );
    CREATE TABLE runs (
        id TEXT PRIMARY KEY, digest TEXT NOT NULL REFERENCES studies (digest),
        snapshot TEXT NOT NULL, training_patients INTEGER NOT NULL, test_patients INTEGER NOT NULL,
        device TEXT NOT NULL, threads INTEGER NOT NULL
    );
    CREATE TABLE ledger (
        id INTEGER PRIMARY KEY, at TEXT NOT NULL, run_id TEXT, kind TEXT NOT NULL,
        masked INTEGER NOT NULL, bytes INTEGER NOT NULL, sha256 TEXT NOT NULL, figures TEXT NOT NULL
    );
    CREATE INDEX ledger_by_run ON ledger (run_id);
    CREATE TABLE channels (run_id TEXT PRIMARY KEY, secret BLOB NOT NULL, channel BLOB NOT NULL);
    CREATE TABLE offers (
        number INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL, circle BLOB NOT NULL,
        public_key BLOB NOT NULL, secrets BLOB NOT NULL, offer BLOB NOT NULL,
        used_for BLOB, inputs BLOB, contributors BLOB
    );
    CREATE TABLE unmasked (inputs BLOB PRIMARY KEY, contributors BLOB NOT NULL) WITHOUT ROWID;
    """,
    """
    ALTER TABLE runs ADD COLUMN engine TEXT NOT NULL DEFAULT 'fused';
    UPDATE runs SET engine = 'torch' WHERE device != 'cpu';
    ALTER TABLE runs RENAME COLUMN training_patients TO patients;
    UPDATE runs SET patients = patients + test_patients;
    ALTER TABLE runs DROP COLUMN test_patients;
    ALTER TABLE runs ADD COLUMN in_history INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE history (
        number INTEGER PRIMARY KEY, source_column TEXT NOT NULL, codes TEXT NOT NULL,
        sketch BLOB NOT NULL, digest BLOB NOT NULL, run_id TEXT NOT NULL,
        UNIQUE (source_column, digest)
    );
    CREATE TABLE counts (subject TEXT, count INTEGER, PRIMARY KEY (subject, count)) WITHOUT ROWID;
    CREATE TABLE pools (
        source_column TEXT, rarest INTEGER, sites TEXT, PRIMARY KEY (source_column, rarest, sites)
    ) WITHOUT ROWID;
    CREATE TABLE terms (entry INTEGER PRIMARY KEY REFERENCES ledger (id), content BLOB NOT NULL);
    CREATE TABLE requests (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        digest TEXT NOT NULL REFERENCES studies (digest), first_seen TEXT NOT NULL,
        mode TEXT NOT NULL, roster TEXT NOT NULL, fewest INTEGER NOT NULL, masked INTEGER NOT NULL,
        given TEXT NOT NULL, only_run TEXT NOT NULL,
        run_id TEXT, rounds_asked INTEGER NOT NULL, rounds_approved INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX requests_by_study ON requests (digest);
    INSERT INTO requests SELECT
        number, substr(digest, 1, 16), digest, first_seen, 'together',
        (SELECT json_group_object(value, '*') FROM json_each(roster)),
        min(json_array_length(roster),
            coalesce(json_extract(study, '$.federation.min_sites'), 1e9)),
        masked, '[]', '', NULL, rounds_asked, rounds_approved * (masked OR approved_unmasked)
        FROM studies;
    ALTER TABLE studies DROP COLUMN first_seen;
    ALTER TABLE studies DROP COLUMN roster;
    ALTER TABLE studies DROP COLUMN masked;
    ALTER TABLE studies DROP COLUMN rounds_asked;
    ALTER TABLE studies DROP COLUMN rounds_approved;
    ALTER TABLE studies DROP COLUMN approved_unmasked;
    DROP TABLE channels;
    DROP TABLE offers;
    CREATE TABLE channels (
        run_id TEXT PRIMARY KEY, secret BLOB NOT NULL, next_slot INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE offers (
        run_id TEXT NOT NULL, slot INTEGER NOT NULL, circle BLOB NOT NULL, public_key BLOB NOT NULL,
        secrets BLOB NOT NULL, offer BLOB NOT NULL,
        used_for BLOB, terms BLOB, inputs BLOB, contributors BLOB, PRIMARY KEY (run_id, slot)
    ) WITHOUT ROWID;
    CREATE TABLE run_keys (run_id TEXT PRIMARY KEY, key BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE attempts (
        run_id TEXT, position TEXT, derived BLOB, adopted BLOB, members BLOB,
        PRIMARY KEY (run_id, position, derived, members)
    ) WITHOUT ROWID;
    CREATE TABLE alarms (run_id TEXT PRIMARY KEY, at TEXT NOT NULL, cause TEXT NOT NULL);
    CREATE TABLE budgets (
        run_id TEXT PRIMARY KEY, digest TEXT NOT NULL, epsilon REAL NOT NULL, delta REAL NOT NULL,
        spent TEXT NOT NULL, secret BLOB NOT NULL, is_active INTEGER NOT NULL
    );
    CREATE TABLE draws (
        run_id TEXT, position TEXT, asked BLOB NOT NULL, roster TEXT NOT NULL,
        absent INTEGER NOT NULL, sharers INTEGER NOT NULL, terms BLOB NOT NULL,
        PRIMARY KEY (run_id, position)
    );
    CREATE TABLE standings (
        run_id TEXT PRIMARY KEY, digest TEXT NOT NULL, request TEXT NOT NULL,
        first_seen TEXT NOT NULL, state TEXT NOT NULL, code TEXT NOT NULL, cause TEXT NOT NULL,
        ending TEXT
    );
    CREATE INDEX standings_by_study ON standings (digest);
    INSERT INTO standings SELECT id, digest, substr(digest, 1, 16),
        coalesce((SELECT min(at) FROM ledger WHERE run_id = runs.id),
                 (SELECT first_seen FROM requests WHERE digest = runs.digest)),
        'running', '', '', 'other'
        FROM runs;
    """,
)


def now() -> str:
    return datetime.now(UTC).isoformat()


class Store:
    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)
        self._lock = threading.RLock()
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        try:
            for pragma in (*durable_pragmas(path), "secure_delete=ON"):
                self._db.execute(f"PRAGMA {pragma}")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > len(_MIGRATIONS):
                raise InputError(f"{path} has format {version}, from a newer Rarefed. Upgrade.")
            for number, script in enumerate(_MIGRATIONS[version:], version + 1):
                self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot open {path}: {error}.") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A transaction inside another is part of it."""
        with self._lock:
            if self._db.in_transaction:
                yield self._db
                return
            try:
                with self._db:
                    self._db.execute("BEGIN")
                    yield self._db
            except sqlite3.OperationalError as error:
                raise UnavailableError(f"The node cannot write its state: {error}.") from None

    def close(self) -> None:
        with self._lock:
            self._db.close()
