"""Runs in the database. A change commits whole or not at all, and a run keeps two checkpoints."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import safetensors.numpy
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from rarefed_aggregator.run.state import Arrays, Change, RunRecord
from rarefed_aggregator.store import tables
from rarefed_aggregator.store.database import Database, record
from rarefed_shared import views
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import NotFoundError, UnavailableError

_CHECKPOINT, _MASKED_SUM = "checkpoint", "masked sum"
_MODEL, _RESULT = "model {}", "result {}"  # of each version
_EARLIER, _TOTAL = "earlier checkpoint", "total"

# A long run would otherwise keep two events for each of its rounds, which have their own table.
_KEPT_EVENTS = 2_000

_DELETION = "delete run"  # in the audit log

_RUNS = tables.runs
_ADVANCE = sa.update(_RUNS).where(
    _RUNS.c.id == sa.bindparam("run"), _RUNS.c.commits == sa.bindparam("before")
)
_DROP_MASKED_SUM = sa.delete(tables.blobs).where(
    tables.blobs.c.run_id == sa.bindparam("run"), tables.blobs.c.key == _MASKED_SUM
)
_KEEP_EARLIER = sa.text(
    f"""INSERT INTO blobs SELECT run_id, '{_EARLIER}', content FROM blobs
    WHERE run_id = :run AND "key" = '{_CHECKPOINT}'
    ON CONFLICT (run_id, "key") DO UPDATE SET content = excluded.content"""
)


class Stored(NamedTuple):
    run: RunRecord
    arrays: Arrays


class AuditedAction(NamedTuple):
    """Who asked for a change, for the audit log."""

    actor: str
    action: str


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        dialect = sqlite if database.file else postgresql
        self._put: dict[sa.Table, sa.Executable] = {}
        for table in (tables.blobs, tables.rounds, tables.events):
            insert = dialect.insert(table)
            self._put[table] = insert.on_conflict_do_update(
                index_elements=["run_id", "key"], set_={"content": insert.excluded.content}
            )

    def commit(
        self, change: Change, audited: AuditedAction | None = None, key: str | None = None
    ) -> None:
        """`key` is the idempotency key of a run's first commit."""
        run, state = change.run, change.run.model_dump_json()
        columns = {
            "status": run.status,
            "round": run.round,
            "rounds": run.rounds,
            "commits": run.commits,
            "state": state,
        }
        blobs = {}
        if change.checkpoint is not None:
            blobs[_CHECKPOINT] = safetensors.numpy.save(dict(change.checkpoint))
        if change.masked_sum is not None:
            blobs[_MASKED_SUM] = safetensors.numpy.save({_MASKED_SUM: change.masked_sum})
        if change.total is not None:
            blobs[_TOTAL] = safetensors.numpy.save({_TOTAL: change.total})
        if change.model:
            blobs[_MODEL.format(len(run.versions))] = change.model.archive()
        if change.is_version:
            blobs[_RESULT.format(len(run.versions))] = state.encode()
        contents: dict[sa.Table, dict[Any, Any]] = {
            tables.blobs: blobs,
            tables.rounds: {one.round: one.model_dump_json() for one in change.rounds},
            tables.events: {one.id: one.model_dump_json() for one in change.events},
        }
        with self._database.writing() as connection:
            if run.commits == 0:
                first = {"id": run.id, "name": run.study.name, "created_at": run.created_at}
                connection.execute(sa.insert(_RUNS), first | columns | {"idempotency_key": key})
            elif not connection.execute(
                _ADVANCE, {"run": run.id, "before": run.commits - 1} | columns
            ).rowcount:
                raise UnavailableError(f"Run {run.id} changed in the meantime. Try again.")
            if run.plan.masked and not run.seal:
                connection.execute(_DROP_MASKED_SUM, {"run": run.id})
            if change.total is not None:
                connection.execute(_KEEP_EARLIER, {"run": run.id})
            for table, items in contents.items():
                if items:
                    rows = [{"run_id": run.id, "key": k, "content": v} for k, v in items.items()]
                    connection.execute(self._put[table], rows)
            if any(event.id and event.id % _KEPT_EVENTS == 0 for event in change.events):
                old = tables.events.c.key <= run.events - _KEPT_EVENTS
                connection.execute(
                    sa.delete(tables.events).where(tables.events.c.run_id == run.id, old)
                )
            if audited:
                record(connection, audited.actor, audited.action, run.id)

    def get(self, run_id: str) -> RunRecord:
        if not run_id.isalnum():  # a database may not take the text
            raise NotFoundError("There is no such run. `rarefed runs list` shows them.")
        with self._database.reading() as connection:
            state = connection.scalar(sa.select(_RUNS.c.state).where(_RUNS.c.id == run_id))
        if state is None:
            raise NotFoundError(f'There is no run "{run_id}". `rarefed runs list` shows them.')
        return RunRecord.model_validate_json(state)

    def _blob(self, run_id: str, key: str) -> bytes | None:
        blobs = tables.blobs.c
        query = sa.select(blobs.content).where(blobs.run_id == run_id, blobs.key == key)
        with self._database.reading() as connection:
            content: bytes | None = connection.scalar(query)
        return content

    def load(self, run_id: str) -> Stored:
        run = self.get(run_id)

        def tensors(key: str) -> Tensors:
            content = self._blob(run_id, key)
            return safetensors.numpy.load(content) if content else {}

        masked = tensors(_MASKED_SUM)[_MASKED_SUM] if run.seal else None
        total = tensors(_TOTAL).get(_TOTAL)
        return Stored(run, Arrays(tensors(_CHECKPOINT), masked, tensors(_EARLIER), total))

    def _of_version(self, run_id: str, key: str, version: int) -> bytes:
        if (content := self._blob(run_id, key.format(version))) is None:
            raise NotFoundError(
                f"Run {run_id} has no version {version}. `rarefed runs show` lists them."
            )
        return content

    def model(self, run_id: str, version: int) -> bytes:
        """Its archive."""
        return self._of_version(run_id, _MODEL, version)

    def result(self, run_id: str, version: int) -> RunRecord:
        """The run as it was when it finished for that time."""
        return RunRecord.model_validate_json(self._of_version(run_id, _RESULT, version))

    def with_key(self, key: str) -> str | None:
        with self._database.reading() as connection:
            run_id: str | None = connection.scalar(
                sa.select(_RUNS.c.id).where(_RUNS.c.idempotency_key == key)
            )
        return run_id

    def active(self) -> Sequence[str]:
        query = sa.select(_RUNS.c.id).where(_RUNS.c.status == "active").order_by(_RUNS.c.number)
        with self._database.reading() as connection:
            return connection.scalars(query).all()

    def newest(self, before: int | None, limit: int) -> Sequence[sa.Row[Any]]:
        columns = (column for column in _RUNS.c if column.name != "state")
        query = sa.select(*columns).order_by(_RUNS.c.number.desc()).limit(limit)
        with self._database.reading() as connection:
            return connection.execute(
                query.where(_RUNS.c.number < before) if before else query
            ).all()

    def _after(
        self, table: sa.Table, run_id: str, after: int, limit: int, every: int = 1
    ) -> Sequence[str]:
        key = table.c.key
        query = sa.select(table.c.content).where(table.c.run_id == run_id, key > after)
        query = query.where(key % every == 0) if every > 1 else query
        with self._database.reading() as connection:
            return connection.scalars(query.order_by(key).limit(limit)).all()

    def rounds(self, run_id: str, after: int, limit: int, every: int = 1) -> list[views.Round]:
        contents = self._after(tables.rounds, run_id, after, limit, every)
        return [views.Round.model_validate_json(content) for content in contents]

    def events(self, run_id: str, after: int) -> list[views.Event]:
        contents = self._after(tables.events, run_id, after, 2 * _KEPT_EVENTS)
        return [views.Event.model_validate_json(content) for content in contents]

    def delete(self, run_id: str, actor: str) -> None:
        with self._database.writing() as connection:
            connection.execute(sa.delete(_RUNS).where(_RUNS.c.id == run_id))
            record(connection, actor, _DELETION, run_id)

    def deleted(self, limit: int) -> Sequence[str]:
        """The runs that were deleted last, oldest first."""
        audit = tables.audit.c
        query = sa.select(audit.subject).where(audit.action == _DELETION).order_by(audit.id.desc())
        with self._database.reading() as connection:
            return connection.scalars(query.limit(limit)).all()[::-1]
