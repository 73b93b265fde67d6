"""The node's own REST API, for its operator. Nothing here is reachable by the aggregator."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from rarefed_node import patient_form, views
from rarefed_node.control import ledger, standings
from rarefed_node.control.check import check, plan_for, plan_of
from rarefed_node.control.ledger_reader import LedgerReader
from rarefed_node.link.identity import expiry
from rarefed_node.link.uplink import Uplink
from rarefed_node.state import NodeState
from rarefed_node.task_queue import TaskQueue
from rarefed_node.verification import alarms
from rarefed_shared import documents
from rarefed_shared.errors import InputError, UnauthorizedError
from rarefed_shared.plan.plan import Plan
from rarefed_shared.service import http
from rarefed_shared.service.pages import add_pages
from rarefed_shared.service.paging import Page
from rarefed_shared.study import Study

MAX_BODY = 32 << 20
_INLINE_PATIENTS = 8  # quicker than the hop to a thread

_DESCRIPTION = """A hospital's control over its own node, and prediction with its calibration.

Send the token from `node.token` in the state folder as `Authorization: Bearer TOKEN`."""

_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}

Id = Annotated[str, Path(alias="id", pattern=r"^[0-9a-f]{1,64}$")]


def create_app(
    state: NodeState, task_queue: TaskQueue, uplink: Uplink, not_ready: Callable[[], str | None]
) -> FastAPI:
    async def authorized(token: http.BearerToken) -> None:
        if not secrets.compare_digest(token.encode(), state.token.encode()):
            raise UnauthorizedError("The token is not this node's. It is in node.token.")

    app = http.create_app("Rarefed node", _DESCRIPTION, MAX_BODY, not_ready)
    router = APIRouter(dependencies=[Depends(authorized)], responses=http.PROBLEMS)
    _add_control(router, state, task_queue, uplink)
    _add_ledger(router, state)
    _add_studies(router, state, task_queue)
    _add_models(router, state)
    app.include_router(router)
    add_pages(app, "rarefed_node")
    return app


def _add_control(
    router: APIRouter, state: NodeState, task_queue: TaskQueue, uplink: Uplink
) -> None:
    def stored() -> dict[str, Any]:
        with state.store.transaction() as db:
            return {
                "paused": state.approvals.paused,
                "alarms": alarms.newest(db),
                "budget": state.budget.standing(),
                "waiting": standings.waiting(db),
            }

    @router.get("/v1/status", tags=["node"])
    async def status() -> views.Status:
        """The link, and the work in hand."""
        identity = uplink.identity
        return views.Status(
            site=identity and identity.site,
            connected=uplink.connected,
            link=uplink.status,
            device=state.last_good_file.device,
            site_file_problem=state.site_file_problem(),
            certificate_expires_at=identity and expiry(identity),
            work=task_queue.work(),
            **await asyncio.to_thread(stored),
        )

    @router.post("/v1/pause", tags=["node"])
    async def pause() -> views.Status:
        """Stops work and sends no more results, also after a restart. Runs wait for the site."""
        await asyncio.to_thread(state.approvals.pause, True)
        task_queue.interrupt()
        return await status()

    @router.post("/v1/resume", tags=["node"])
    async def resume() -> views.Status:
        """Goes on after a pause."""
        await asyncio.to_thread(state.approvals.pause, False)
        task_queue.reconsider()
        return await status()

    @router.get("/metrics", tags=["probes"], response_class=Response)
    def metrics() -> Response:
        """Prometheus metrics."""
        return http.metrics_response(state.monitoring.registry)


def _add_ledger(router: APIRouter, state: NodeState) -> None:
    def reader(
        run_id: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
        study_id: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
    ) -> LedgerReader:
        return LedgerReader(state.store, run_id, study_id)

    @router.get("/v1/ledger", tags=["ledger"])
    def read_ledger(
        page: Page, chosen: Annotated[LedgerReader, Depends(reader)]
    ) -> list[views.LedgerEntry]:
        """Everything that the node has sent, newest first."""
        return list(page.of(chosen.newest(page.cursor, page.to_fetch), lambda entry: entry.id))

    @router.get("/v1/ledger/summary", tags=["ledger"])
    def sum_up_ledger(chosen: Annotated[LedgerReader, Depends(reader)]) -> views.LedgerSummary:
        """What has left, in plain words."""
        return chosen.summary()

    @router.get("/v1/ledger/csv", tags=["ledger"], response_class=Response, responses=_CSV)
    def download_ledger(chosen: Annotated[LedgerReader, Depends(reader)]) -> Response:
        """Every entry, for an auditor."""
        return StreamingResponse(chosen.as_csv(), media_type="text/csv")

    @router.get(
        "/v1/ledger/{id}/terms", tags=["ledger"], response_class=Response, responses=http.BYTES
    )
    def read_terms(entry: Annotated[int, Path(alias="id", ge=0, lt=2**62)]) -> Response:
        """An entry's terms, if they were not masked, as safetensors of 64-bit fixed point."""
        with state.store.transaction() as db:
            return Response(ledger.terms(db, entry), media_type="application/octet-stream")


def _add_studies(router: APIRouter, state: NodeState, task_queue: TaskQueue) -> None:
    def verdict(plan: Plan, run_id: str | None) -> views.Check:
        if problem := state.site_file_problem():
            return views.Check(ok=False, problems=[problem])
        return check(state.site_file(), plan, state.budget.against(plan.study, run_id))

    @router.get("/v1/studies", tags=["studies"])
    def list_studies(page: Page) -> list[views.AskedStudy]:
        """The studies that the site has been asked to run, newest first."""
        numbered = page.of(state.approvals.newest(page.cursor, page.to_fetch), lambda one: one[0])
        return [study for _, study in numbered]

    @router.get("/v1/studies/{id}", tags=["studies"])
    def get_study(study_id: Id) -> views.AskedStudy:
        """One of them."""
        return state.approvals.get(study_id)

    @router.post("/v1/studies/{id}/approve", tags=["studies"])
    async def approve(study_id: Id, approval: views.Approval | None = None) -> views.AskedStudy:
        """Approves this exact study with these sites, for a number of rounds."""
        given = approval or views.Approval()
        study = await asyncio.to_thread(state.approvals.approve, study_id, given)
        task_queue.reconsider()
        return study

    @router.post("/v1/studies/{id}/reject", tags=["studies"])
    async def reject(study_id: Id, rejection: views.Rejection) -> views.AskedStudy:
        """Refuses the study, also if it was approved before. The coordinator sees the reason."""
        study = await asyncio.to_thread(state.approvals.reject, study_id, rejection.reason)
        task_queue.interrupt()
        task_queue.reconsider()
        return study

    @router.get("/v1/studies/{id}/check", tags=["studies"])
    def check_asked_study(study_id: Id) -> views.Check:
        """The site's data against a study that it has been asked to run."""
        asked = state.approvals.get(study_id)
        return verdict(plan_of(asked), asked.run_id)

    @router.post("/v1/check", tags=["studies"], openapi_extra=http.STUDY_BODY)
    async def check_study(request: Request) -> views.Check:
        """The site's data against the study in the body, which is YAML or JSON."""
        body = await request.body()
        return await asyncio.to_thread(
            lambda: verdict(plan_for(documents.parse(Study, body, "The study")), None)
        )


def _add_models(router: APIRouter, state: NodeState) -> None:
    @router.get("/v1/models", tags=["models"])
    def list_models(page: Page) -> list[views.ReceivedModel]:
        """The finished models that the node holds, newest first."""
        models = state.models.newest(page.cursor, page.to_fetch)
        return list(page.of(models, lambda _: page.cursor + page.limit))

    @router.get("/v1/models/{id}", tags=["models"], response_class=Response, responses=http.ZIP)
    def get_model(run_id: Id) -> Response:
        """A run's model with this site's own scaling and calibration."""
        return Response(state.models.file(run_id).read_bytes(), media_type="application/zip")

    @router.get("/v1/models/{id}/results", tags=["models"])
    def list_results(run_id: Id) -> list[views.OwnResult]:
        """The site's own figures with nothing withheld, for each version, newest first."""
        return state.results.of_run(run_id)

    @router.get("/v1/models/{id}/form", tags=["models"])
    def get_form(run_id: Id) -> views.PatientForm:
        """What `predict` must know of a patient for this model."""
        return patient_form.of(state.models.model(run_id).card, state.last_good_file)

    @router.post("/v1/predict", tags=["models"])
    async def predict(request: views.PredictRequest) -> views.Predictions:
        """Risks for one `patient` or a list of `patients`. It needs no aggregator."""
        if (request.patient is None) == (request.patients is None):
            raise InputError("Send either `patient` or `patients`.")
        patients = (request.patients or []) if request.patient is None else [request.patient]
        score = partial(
            state.models.predict, request.run_id, state.site_file(), patients, request.explain
        )
        return score() if len(patients) <= _INLINE_PATIENTS else await asyncio.to_thread(score)
