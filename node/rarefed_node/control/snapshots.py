"""The rows behind each run. From its first release a run stays on a snapshot of them."""

import threading
from pathlib import Path

import structlog

from rarefed_node.control import limits, overlap
from rarefed_node.control.approvals import approved_id
from rarefed_node.control.store import Store
from rarefed_node.data.cohort import Cohort
from rarefed_node.site_data import SiteData
from rarefed_node.site_file import SiteFile
from rarefed_node.training.trainer import Trainer
from rarefed_node.verification.alarms import TamperingError
from rarefed_shared.errors import ForbiddenError, RefusedError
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
        limits.refuse(limits.against_rows(file.policy, cohort))
        trainer.stop = self._stop
        return SiteData(name, study, cohort, trainer), row is not None

    def pin(self, run_id: str, site: SiteData, min_cell: int) -> None:
        """Called before anything about the rows is first sent."""
        study, digest = site.study, site.study.digest()
        sizes = [
            site.cohort.count_patients(rows) for rows in (site.split.training, site.split.test)
        ]
        coverage = overlap.Coverage(
            site.cohort.fingerprint, study.seed, study.test_fraction, *sizes
        )
        with self._store.transaction() as db:
            query = "SELECT allow_overlap FROM studies WHERE digest = ?"
            (allowed,) = db.execute(query, (digest,)).fetchone()
            earlier = db.execute(
                "SELECT id, study, snapshot, json_extract(study, '$.seed') AS seed, "
                "json_extract(study, '$.test_fraction') AS fraction, training_patients, "
                "test_patients FROM runs JOIN studies USING (digest) "
                "GROUP BY snapshot, seed, fraction"
            ).fetchall()
        # If exactly these rows have been released before, nothing new is exposed.
        past = {overlap.Coverage(*row[2:]): row[:2] for row in earlier}
        if min_cell > 1 and not allowed and coverage not in past:
            for old, (old_run, old_study) in past.items():
                if overlap.may_be_near(coverage, old, min_cell):
                    old_rows = old.snapshot, Study.model_validate_json(old_study)
                    self._compare(site, min_cell, old_run, *old_rows)
        if not self._path(coverage.snapshot).exists():
            site.cohort.save(self._path(coverage.snapshot))
        with self._store.transaction() as db:
            compute = (site.trainer.device, site.trainer.threads, site.trainer.engine)
            row = (run_id, digest, coverage.snapshot, *sizes, *compute)
            db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            db.execute("UPDATE studies SET allow_overlap = 0 WHERE digest = ?", (digest,))

    def _compare(
        self, site: SiteData, min_cell: int, run_id: str, snapshot: str, old_study: Study
    ) -> None:
        if not self._path(snapshot).exists():
            return
        old = Cohort.open(self._path(snapshot))
        if overlap.exposes(site.study, site.cohort, site.split, old_study, old, min_cell):
            with self._store.transaction() as db:
                request_id = approved_id(db, site.study.digest())
            raise RefusedError(
                "overlap",
                f"its rows differ from those of run {run_id} by fewer than {min_cell} "
                "patients, whom the two results together would expose. Its operator can allow it "
                f"with `rarefed node approve {request_id} --allow-overlap`.",
            )
