"""Typed clients for the aggregator's API and for a node's."""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from httpx_sse import EventSource

from rarefed.result import Result
from rarefed.transport import Transport, path
from rarefed_node import views as node
from rarefed_shared import documents, views
from rarefed_shared.errors import ConflictError, InputError, UnavailableError
from rarefed_shared.study import Study

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_NODE_URL = "http://127.0.0.1:8001"

_PATIENCE_SECONDS = 600  # for an aggregator that is restarting while a run is followed

StudyLike = Study | Mapping[str, Any] | Path | str


def as_study(study: StudyLike) -> Study:
    if isinstance(study, Path | str):
        return documents.load(Study, Path(study))
    return (
        study
        if isinstance(study, Study)
        else documents.parse(Study, _study_body(study), "The study")
    )


def _study_body(study: StudyLike) -> bytes:
    if isinstance(study, Mapping):
        return json.dumps(study).encode()
    return as_study(study).model_dump_json(exclude_defaults=True).encode()


def _version(version: int | None) -> dict[str, int]:
    return {} if version is None else {"version": version}


class Client(Transport):
    """An aggregator. The URL and token default to RAREFED_URL and RAREFED_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = url or os.environ.get("RAREFED_URL") or DEFAULT_URL
        super().__init__(url, token or os.environ.get("RAREFED_TOKEN"))

    def start(self, study: StudyLike, idempotency_key: str | None = None) -> views.Run:
        """`study` is a study file's path, a mapping or a Study."""
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        body = _study_body(study)
        return self._one(views.Run, "POST", path("runs"), content=body, headers=headers)

    def runs(self) -> Iterator[views.RunSummary]:
        return self._all(views.RunSummary, path("runs"))

    def run(self, run_id: str, version: int | None = None) -> views.Run:
        """As it is, or as it was when it finished with that version of its result."""
        return self._one(views.Run, "GET", path("runs", run_id), params=_version(version))

    def rounds(self, run_id: str) -> Iterator[views.Round]:
        return self._all(views.Round, path("runs", run_id, "rounds"), limit=1000)

    def extend(self, run_id: str, rounds: int) -> views.Run:
        return self._one(views.Run, "POST", path("runs", run_id, "rounds"), json={"rounds": rounds})

    def cancel(self, run_id: str) -> views.Run:
        return self._one(views.Run, "POST", path("runs", run_id, "cancel"))

    def resume(self, run_id: str) -> views.Run:
        return self._one(views.Run, "POST", path("runs", run_id, "resume"))

    def drop(self, run_id: str, site: str) -> views.Run:
        return self._one(views.Run, "DELETE", path("runs", run_id, "sites", site))

    def score_at(self, run_id: str, site: str) -> views.Run:
        return self._one(views.Run, "POST", path("runs", run_id, "sites"), json={"name": site})

    def compare(self, first: str, second: str) -> views.RunComparison:
        """The first run's figures less the second's, paired by patient."""
        return self._one(views.RunComparison, "GET", path("runs", first, "compare", second))

    def comparison_report(self, first: str, second: str) -> bytes:
        """The same as a page, with both decision curves."""
        return self._send("GET", path("runs", first, "compare", second, "report")).content

    def delete(self, run_id: str) -> None:
        self._send("DELETE", path("runs", run_id))

    def events(self, run_id: str, after: int = 0) -> Iterator[views.Event]:
        """The events after this id, until the run stops or the connection ends."""
        headers = {"Last-Event-ID": str(after)}
        with self._open("GET", path("runs", run_id, "events"), headers=headers) as response:
            for event in EventSource(response).iter_sse():
                if event.data:
                    yield views.Event.model_validate_json(event.data)

    def wait(
        self, run_id: str, on_event: Callable[[views.Event], None] | None = None, after: int = 0
    ) -> views.Run:
        """Follows a run until it stops, through restarts of the aggregator."""
        reached: float | None = None
        while True:
            try:
                for event in self.events(run_id, after):
                    after, reached = event.id or after, time.monotonic()
                    if on_event:
                        on_event(event)
                if (run := self.run(run_id)).state not in ("waiting", "running"):
                    return run
                reached = time.monotonic()
            except UnavailableError:
                reached = reached or time.monotonic()
                if time.monotonic() - reached > _PATIENCE_SECONDS:
                    raise
                time.sleep(0.5)

    def export(self, run_id: str, folder: Path | str, version: int | None = None) -> list[str]:
        """Writes `result` to a folder. Returns notes on anything left out."""
        return self.result(run_id, version).export(folder)

    def result(self, run_id: str, version: int | None = None) -> Result:
        """The run with its model and report, all of one version: by default the latest."""
        run = self.run(run_id)
        if run.state in ("waiting", "running") and version is None:
            raise ConflictError(
                f"Run {run_id} is still {run.state}. Export it once it has stopped"
                + ", or name a finished version" * bool(run.result_versions)
                + "."
            )
        notes = []
        if version is None and (version := len(run.result_versions) or None) != run.result_version:
            notes.append(f"This is version {version}. The run has not finished since.")
        run = self.run(run_id, version) if version is not None else run

        def fetch(part: str) -> bytes:
            return self._send("GET", path("runs", run_id, part), params=_version(version)).content

        archive = onnx = None
        if run.study.goal != "describe":
            archive = fetch("model")
            try:
                onnx = fetch("onnx")
            except InputError as error:
                notes.append(f"No model.onnx. {error}")
        return Result(run, fetch("report").decode(), archive, onnx, tuple(notes))

    def sites(self) -> Iterator[views.Site]:
        return self._all(views.Site, path("sites"), limit=1000)

    def invite(self, name: str, valid_hours: float = 72) -> views.Invited:
        body = {"name": name, "valid_hours": valid_hours}
        return self._one(views.Invited, "POST", path("sites"), json=body)

    def revoke(self, name: str) -> None:
        self._send("DELETE", path("sites", name))

    def tokens(self) -> Iterator[views.Token]:
        return self._all(views.Token, path("tokens"))

    def create_token(self, name: str, role: str) -> views.NewToken:
        return self._one(views.NewToken, "POST", path("tokens"), json={"name": name, "role": role})

    def revoke_token(self, name: str) -> None:
        self._send("DELETE", path("tokens", name))

    def audit(self) -> Iterator[views.AuditEntry]:
        return self._all(views.AuditEntry, path("audit"), limit=1000)


class NodeClient(Transport):
    """A node's own API."""

    @classmethod
    def of_state(cls, state: Path | str) -> NodeClient:
        """The node that is running on this state folder."""
        try:
            return cls(*((Path(state) / name).read_text() for name in ("http.url", "node.token")))
        except OSError as error:
            raise InputError(f"{state} is not a node's state folder: {error.strerror}.") from None

    def status(self) -> node.Status:
        return self._one(node.Status, "GET", path("status"))

    def pause(self) -> node.Status:
        return self._one(node.Status, "POST", path("pause"))

    def resume(self) -> node.Status:
        return self._one(node.Status, "POST", path("resume"))

    def check(self, study: StudyLike) -> node.Check:
        return self._one(node.Check, "POST", path("check"), content=_study_body(study))

    def studies(self) -> Iterator[node.AskedStudy]:
        return self._all(node.AskedStudy, path("studies"))

    def approve(
        self, study_id: str, rounds: int | None = None, allow_overlap: bool = False
    ) -> node.AskedStudy:
        body = {"rounds": rounds, "allow_overlap": allow_overlap}
        return self._one(node.AskedStudy, "POST", path("studies", study_id, "approve"), json=body)

    def reject(self, study_id: str, reason: str) -> node.AskedStudy:
        route = path("studies", study_id, "reject")
        return self._one(node.AskedStudy, "POST", route, json={"reason": reason})

    def ledger(self, run_id: str | None = None) -> Iterator[node.LedgerEntry]:
        query = {"run_id": run_id} if run_id else {}
        return self._all(node.LedgerEntry, path("ledger"), limit=500, **query)

    def models(self) -> Iterator[node.ReceivedModel]:
        return self._all(node.ReceivedModel, path("models"))

    def results(self, run_id: str) -> Iterator[node.OwnResult]:
        """The site's own figures, with nothing withheld."""
        return self._all(node.OwnResult, path("models", run_id, "results"))

    def predict(
        self, patients: Sequence[node.Patient], run_id: str | None = None, explain: bool = False
    ) -> list[node.Prediction]:
        body = {"run_id": run_id, "patients": list(patients), "explain": explain}
        return self._one(node.Predictions, "POST", path("predict"), json=body).predictions
