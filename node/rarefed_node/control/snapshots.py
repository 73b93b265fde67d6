"""The rows behind each run. From its first release a run stays on a snapshot of them."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import structlog

from rarefed_node.control import (
    earlier_counts,
    earlier_formulas,
    earlier_horizons,
    earlier_pools,
    history,
    ledger,
    limits,
    other_patients,
    overlap,
)
from rarefed_node.control.history import Subject
from rarefed_node.control.overlap import Changes
from rarefed_node.control.sketch import Sketch
from rarefed_node.control.store import Store
from rarefed_node.data.cohort import Cohort
from rarefed_node.site_data import SiteData
from rarefed_node.site_file import SiteFile
from rarefed_node.training.trainer import Trainer
from rarefed_node.verification.alarms import TamperingError
from rarefed_shared.errors import ForbiddenError
from rarefed_shared.study import Study

log = structlog.get_logger()


def _sketches(file: SiteFile, site: SiteData) -> Iterator[tuple[Subject, Sketch]]:
    yield from history.sketches(file, site.study, site.cohort)
    yield from earlier_horizons.sketches(file, site.study, site.cohort)
    of_formulas = earlier_formulas.sketches(site.cohort, site.study)
    yield from ((subject, own[0]) for _, subject, own in of_formulas)


class Snapshots:
    def __init__(self, store: Store, folder: Path, stop: threading.Event) -> None:
        self._store, self._folder, self._stop = store, folder, stop

    def _path(self, snapshot: str) -> Path:
        return self._folder / f"{snapshot}.safetensors"

    def open(self, file: SiteFile, name: str, run_id: str, study: Study) -> tuple[SiteData, bool]:
        """The run's rows, and whether they are already pinned."""
        with self._store.transaction() as db:
            row = db.execute("SELECT * FROM runs WHERE id = ?", (run_id,)).fetchone()
        limits.refuse(limits.against_columns(file, study))
        if row is None:
            cohort = Cohort.load(file, study, lambda text: log.warning("odd data", cause=text))
            trainer = Trainer.for_site(file)
        elif row["digest"] != study.digest():
            raise TamperingError("the run's study has changed since it began.")
        elif not self._path(row["snapshot"]).exists():
            raise ForbiddenError(
                "the snapshot of the run's rows has been deleted. Start a new run."
            )
        else:
            cohort = Cohort.open(self._path(row["snapshot"]))
            trainer = Trainer(row["device"], row["engine"], row["threads"])
        # Rows that were held back count, since the site has them.
        patients = row["patients"] if row else cohort.count_patients()
        limits.refuse(limits.against_rows(file.policy, patients), limits.RowsRefusedError)
        trainer.stop = self._stop
        return self._salted(SiteData(name, study, cohort, trainer)), row is not None

    def guarded(self, file: SiteFile, site: SiteData) -> tuple[SiteData, Changes]:
        """The rows that a new run may use, given the earlier runs."""
        self._catch_up(file)
        study, cohort, changes = site.study, site.cohort, Changes()
        # Under privacy, holding some patients back for the sake of others would void the bounds.
        if file.policy.min_cell <= 1 or study.privacy:
            return site, changes
        with self._store.transaction() as db:
            query = "SELECT allow_overlap FROM studies WHERE digest = ?"
            if allows_overlap := db.execute(query, (study.digest(),)).fetchone()[0]:
                earlier_pools.forget(db, file, list(cohort.columns))
        counts: earlier_counts.Earlier = (lambda _: []) if allows_overlap else cache(self._counts)
        if not allows_overlap:
            earlier = partial(self._earlier, cache(partial(self._of_others, file, site)))
            cohort, changes = overlap.guarded(cohort, file, study, earlier)
            if near := earlier_formulas.nearness(cohort, study, earlier):
                cohort = replace(cohort, near=near)
            if kept := earlier_horizons.to_keep(cohort, file, study, earlier):
                cohort = replace(cohort, earlier_horizon=kept[0])
                changes = changes._replace(outcomes_as_before=changes.outcomes_as_before + kept[1])
        if cohort.excluded and (
            changes.rows_left_out or not earlier_counts.may_be_exact(file, study, cohort, counts)
        ):
            cohort = replace(cohort, has_exact_flow=False)
        if (asked := cohort.tested) is not None:
            tested = earlier_counts.safe_test_rows(file, study, cohort, asked, counts)
            changes = changes._replace(test_rows_trained_on=int(np.count_nonzero(asked & ~tested)))
            cohort = replace(cohort, tested=tested)
        if cohort is not site.cohort:
            site = self._salted(SiteData(site.name, study, cohort, site.trainer))
        return site, changes

    def _salted(self, site: SiteData) -> SiteData:
        with self._store.transaction() as db:
            if row := db.execute("SELECT value FROM settings WHERE name = 'salt'").fetchone():
                site.salt = row["value"]
        return site

    def _counts(self, subject: str) -> list[int]:
        with self._store.transaction() as db:
            return earlier_counts.earlier(db, subject)

    def _earlier(self, others: Callable[[str], set[Subject]], subject: Subject) -> list[Sketch]:
        """`others` gives the subjects that a run had of other patients."""
        with self._store.transaction() as db:
            entries = history.earlier(db, subject)
        return [one.sketch for one in entries if one.subject not in others(one.run_id)]

    def _of_others(self, file: SiteFile, site: SiteData, run_id: str) -> set[Subject]:
        if not (site.study.include or site.study.model):
            return set()
        with self._store.transaction() as db:
            query = "SELECT study, snapshot FROM runs JOIN studies USING (digest) WHERE id = ?"
            content, snapshot = db.execute(query, (run_id,)).fetchone()
        study, path = Study.model_validate_json(content), self._path(snapshot)
        if not (path.exists() and other_patients.are_sought(site, study)):
            return set()
        return other_patients.subjects(file, study, Cohort.open(path), site)

    def changed_pools(self, file: SiteFile, site: SiteData, pools: earlier_pools.Pools) -> set[str]:
        rarest = min(len(rows) for rows in site.by_class if len(rows))
        with self._store.transaction() as db:
            return earlier_pools.changed(db, file, rarest, pools)

    def _catch_up(self, file: SiteFile) -> None:
        """Enters the runs of format 1 in the history."""
        query = (
            "SELECT id, study, snapshot FROM runs JOIN studies USING (digest) WHERE NOT in_history"
        )
        with self._store.transaction() as db:
            for run_id, study, snapshot in db.execute(query).fetchall():
                if self._path(snapshot).exists():
                    cohort = Cohort.open(self._path(snapshot))
                    sketches = history.sketches(file, Study.model_validate_json(study), cohort)
                    history.record(db, run_id, sketches)
                db.execute("UPDATE runs SET in_history = 1 WHERE id = ?", (run_id,))

    def pin(
        self, file: SiteFile, run_id: str, site: SiteData, patients: int, changes: Changes
    ) -> None:
        """Called before anything about the rows is first sent. `patients` are the source's."""
        digest, snapshot, trainer = site.study.digest(), site.cohort.fingerprint, site.trainer
        with ThreadPoolExecutor(1) as disk:
            is_new = not self._path(snapshot).exists()
            saving = disk.submit(site.cohort.save, self._path(snapshot)) if is_new else None
            sketches = [] if site.study.privacy else list(_sketches(file, site))
            if saving:
                saving.result()
        with self._store.transaction() as db:
            row = (
                run_id,
                digest,
                snapshot,
                patients,
                trainer.device,
                trainer.threads,
                trainer.engine,
            )
            db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, 1)", row)
            db.execute("UPDATE studies SET allow_overlap = 0 WHERE digest = ?", (digest,))
            db.execute("INSERT OR IGNORE INTO settings VALUES ('salt', ?)", (site.salt,))
            history.record(db, run_id, sketches)
            if not site.study.privacy:  # nothing exact leaves, so nothing could be subtracted
                earlier_counts.record(db, file, site.study, site.cohort)
            if any(changes):
                ledger.record(db, run_id, "held back", (), json.dumps(changes._asdict()))
                log.warning(
                    "a few changes are held back from this run", run=run_id, **changes._asdict()
                )

    def prune(self, file: SiteFile, deleted_runs: Iterable[str]) -> None:
        """A run's row stays, so that its id cannot be opened on other rows."""
        self._catch_up(file)
        with self._store.transaction() as db:
            db.executemany(
                "UPDATE runs SET snapshot = '' WHERE id = ?", zip(deleted_runs, strict=True)
            )
            used = {snapshot for (snapshot,) in db.execute("SELECT snapshot FROM runs")}
        for path in self._folder.glob("[!.]*.safetensors"):
            if path.stem not in used:
                path.unlink()
