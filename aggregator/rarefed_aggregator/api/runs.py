"""Routes for runs."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from rarefed_aggregator.api.context import Admin, Operator, Parts, TheService, Viewer
from rarefed_aggregator.driver import Command, Driver
from rarefed_aggregator.run import commands, results, standing
from rarefed_aggregator.run.state import RunRecord
from rarefed_aggregator.store.runs import AuditedAction
from rarefed_shared import documents, views
from rarefed_shared.errors import UnavailableError
from rarefed_shared.service import http
from rarefed_shared.service.paging import Page
from rarefed_shared.study import Study

router = APIRouter(prefix="/runs", tags=["runs"])

_MOST_SLOW_NAMED = 5
_PAUSE_FOR_A_SITE = 0.0005  # seconds


async def _run(run_id: Annotated[str, Path(alias="id")], parts: Parts, _: Viewer) -> RunRecord:
    return await parts.coordinator.get(run_id)


TheRun = Annotated[RunRecord, Depends(_run)]
Version = Annotated[
    int | None, Query(ge=1, lt=2**31, description="Of the run's result. Each finish makes one.")
]


async def _carry_out(
    parts: Parts, run: RunRecord, command: Command, audited: AuditedAction
) -> views.Run:
    run = await parts.coordinator.command(run.id, command, audited)
    return parts.coordinator.view(run, results.view)


@router.post(
    "",
    status_code=201,
    responses={200: {"model": views.Run, "description": "The run that this key already started."}},
    openapi_extra=http.STUDY_BODY,
)
async def start_run(
    request: Request,
    response: Response,
    parts: Parts,
    caller: Operator,
    idempotency_key: Annotated[
        str | None, Header(max_length=200, description="Repeating a key starts no second run.")
    ] = None,
) -> views.Run:
    """Starts a run of the study in the body, which is YAML or JSON. Role: operator."""
    study = await asyncio.to_thread(documents.parse, Study, await request.body(), "The study")
    key = f"{caller.name} {idempotency_key}" if idempotency_key else None
    run, new = await parts.coordinator.start(study, caller.name, key)
    response.status_code = 201 if new else 200
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return parts.coordinator.view(run, results.view)


@router.get("")
async def list_runs(parts: Parts, _: Viewer, page: Page) -> list[views.RunSummary]:
    """Runs, newest first."""
    rows = await asyncio.to_thread(parts.coordinator.store.newest, page.cursor, page.to_fetch)
    summaries = []
    for row in page.of(rows, lambda row: row.number):
        waiting = parts.coordinator.waiting(row.id)
        live = {"state": results.state_of(row.status, waiting)} | results.waiting_fields(waiting)
        summaries.append(views.RunSummary.model_validate(row._asdict() | live))
    return summaries


@router.get("/{id}")
async def get_run(run: TheRun, parts: Parts, version: Version = None) -> views.Run:
    """A run's state, and its results once it has finished. With `version`, as it was then."""
    if version:
        run = await asyncio.to_thread(parts.coordinator.store.result, run.id, version)
    return parts.coordinator.view(run, results.view)


@router.get("/{id}/standing")
async def get_standing(run: TheRun, parts: Parts) -> views.Standing:
    """A run's state without its figures, and the ways forward. It is quick enough to poll."""
    return parts.coordinator.view(run, standing.of)


@router.delete("/{id}", status_code=204)
async def delete_run(caller: Admin, run: TheRun, parts: Parts) -> None:
    """Deletes a run that is not active, with its model. Role: admin."""
    await parts.coordinator.delete(run.id, caller.name)


@router.post("/{id}/rounds")
async def add_rounds(
    caller: Operator, run: TheRun, more: views.MoreRounds, parts: Parts
) -> views.Run:
    """Trains the model on, then evaluates it as a new version. Role: operator."""
    audited = AuditedAction(caller.name, f"add {more.rounds} rounds")
    return await _carry_out(parts, run, partial(commands.extend, **dict(more)), audited)


@router.post("/{id}/cancel")
async def cancel_run(caller: Operator, run: TheRun, parts: Parts) -> views.Run:
    """Stops a run. What it has committed stays, and it can be resumed. Role: operator."""
    audited = AuditedAction(caller.name, "cancel run")
    return await _carry_out(parts, run, lambda r, _: commands.cancel(r), audited)


@router.post("/{id}/resume")
async def resume_run(caller: Operator, run: TheRun, parts: Parts) -> views.Run:
    """Goes on with a failed or cancelled run from its last committed step. Role: operator."""
    audited = AuditedAction(caller.name, "resume run")
    return await _carry_out(parts, run, lambda r, _: commands.resume(r), audited)


@router.post("/{id}/sites")
async def score_at_site(
    caller: Operator, run: TheRun, site: views.SiteChoice, parts: Parts
) -> views.Run:
    """Has a site that did not train the finished model calibrate and score it. Role: operator."""
    await parts.coordinator.roster((site.name,))
    audited = AuditedAction(caller.name, f"score at {site.name}")
    return await _carry_out(parts, run, lambda r, c: commands.score(r, c, site.name), audited)


@router.delete("/{id}/sites/{name}")
async def drop_site(caller: Operator, run: TheRun, name: str, parts: Parts) -> views.Run:
    """Goes on without a site. A failed run resumes. Role: operator."""
    audited = AuditedAction(caller.name, f"drop {name}")
    return await _carry_out(parts, run, lambda r, _: commands.drop(r, name), audited)


@router.get("/{id}/rounds")
async def list_rounds(run: TheRun, parts: Parts, page: Page) -> list[views.Round]:
    """Each round's loss and per-site metrics, all from training rows."""
    store = parts.coordinator.store
    records = await asyncio.to_thread(store.rounds, run.id, page.cursor, page.to_fetch)
    return list(page.of(records, lambda one: one.round))


@router.get("/{id}/events", response_class=EventSourceResponse)
async def follow_run(
    run: TheRun,
    parts: Parts,
    service: TheService,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31, description="Resume after this.")] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """The run's events so far, then live ones until it stops. Each `data` is an Event."""
    coordinator, sent, waiting = parts.coordinator, last_event_id, ""
    driver = coordinator.drivers.get(run.id)
    while service.leading is parts:
        news, active = (driver.changed, bool(driver.machine)) if driver else (None, False)
        events = [one for one in driver.recent if (one.id or 0) > sent] if driver else []
        if not driver or len(events) < driver.run.events - sent:
            try:
                events = await asyncio.to_thread(coordinator.store.events, run.id, sent)
            except UnavailableError:
                return  # the client comes back with its last event's id
        if driver and waiting != (waiting := _awaited(driver)):
            message = f"waiting for {waiting}" if waiting else "no longer waiting"
            rounds = {"round": driver.run.round, "rounds": driver.run.rounds}
            events.append(views.Event(type="waiting", message=message, **rounds))
        for event in events:
            sent = event.id or sent
            yield ServerSentEvent(
                data=event, event=event.type, id=(event.id and str(event.id)) or None
            )
        if not (news and active):
            return
        if driver and waiting:  # each site's news is a reason to list them all, so some is gathered
            await asyncio.sleep(_PAUSE_FOR_A_SITE * len(driver.run.plan.roster))
        await news.wait()


def _awaited(driver: Driver) -> str:
    if driver.trouble:
        return f"the aggregator ({driver.trouble})"
    holds = driver.waiting()
    slow = [site for site, hold in holds.items() if hold.code == "slow"]
    if len(slow) > _MOST_SLOW_NAMED:  # or each of their answers would be news
        many = {f"more than {_MOST_SLOW_NAMED} sites": holds[slow[0]]}
        holds = {site: hold for site, hold in holds.items() if hold.code != "slow"} | many
    return ", ".join(f"{site} ({hold.message})" for site, hold in holds.items())
