"""The rows behind each run. From its first release a run stays on a snapshot of them."""

import json
import threading
from collections.abc import Iterable
from pathlib import Path

import structlog

from rarefed_node.control import history, ledger, limits, overlap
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
        limits.refuse(
            limits.against_rows(file.policy, row["patients"] if row else cohort.count_patients())
        )
        trainer.stop = self._stop
        return self._salted(SiteData(name, study, cohort, trainer)), row is not None

    def guarded(self, file: SiteFile, site: SiteData) -> tuple[SiteData, Changes]:
        """The rows that a new run may use, given the earlier runs."""
        self._catch_up(file)
        with self._store.transaction() as db:
            query = "SELECT allow_overlap FROM studies WHERE digest = ?"
            if file.policy.min_cell <= 1 or db.execute(query, (site.study.digest(),)).fetchone()[0]:
                return site, Changes()
        cohort, changes = overlap.guarded(site.cohort, file, site.study, self._earlier)
        return (
            self._salted(SiteData(site.name, site.study, cohort, site.trainer))
            if any(changes)
            else site
        ), changes

    def _salted(self, site: SiteData) -> SiteData:
        with self._store.transaction() as db:
            if row := db.execute("SELECT value FROM settings WHERE name = 'salt'").fetchone():
                site.salt = row["value"]
        return site

    def _earlier(self, subject: history.Subject) -> list[Sketch]:
        with self._store.transaction() as db:
            return history.earlier(db, subject)

    def _catch_up(self, file: SiteFile) -> None:
        """Enters the runs of format 1 in the history."""
        query = (
            "SELECT id, study, snapshot FROM runs JOIN studies USING (digest) WHERE NOT in_history"
        )
        with self._store.transaction() as db:
            for run_id, study, snapshot in db.execute(query).fetchall():
                if self._path(snapshot).exists():
                    cohort = Cohort.open(self._path(snapshot))
                    history.record(db, file, Study.model_validate_json(study), cohort)
                db.execute("UPDATE runs SET in_history = 1 WHERE id = ?", (run_id,))

    def pin(
        self, file: SiteFile, run_id: str, site: SiteData, patients: int, changes: Changes
    ) -> None:
        """Called before anything about the rows is first sent. `patients` are the source's."""
        digest, snapshot, trainer = site.study.digest(), site.cohort.fingerprint, site.trainer
        if not self._path(snapshot).exists():
            site.cohort.save(self._path(snapshot))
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
            history.record(db, file, site.study, site.cohort)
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
