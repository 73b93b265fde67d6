"""Routes for what a run produces: its model, report and plots."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from rarefed_aggregator.api.context import Leading, Parts
from rarefed_aggregator.api.runs import TheRun, Version
from rarefed_aggregator.pages import report
from rarefed_aggregator.run import comparison, results
from rarefed_aggregator.run.state import RunRecord
from rarefed_shared import views
from rarefed_shared.errors import ConflictError, InputError
from rarefed_shared.model.file import Model
from rarefed_shared.service import http

router = APIRouter(prefix="/runs/{id}", tags=["results"])

_PLOTTED_ROUNDS = 250


def _archive(run: RunRecord, parts: Leading, version: int | None) -> bytes:
    store = parts.coordinator.store
    if run.study.goal == "describe":
        raise ConflictError(f"Run {run.id} only describes its patients, so it has no model.")
    if version := version or len(run.versions):
        return store.model(run.id, version)
    if not run.round:
        raise ConflictError(f"Run {run.id} has no model yet.")
    stored = store.load(run.id)
    return results.model_of(stored.run, stored.arrays.checkpoint).archive()


def _attachment(content: bytes, name: str, kind: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=kind)


@router.get("/versions")
def list_versions(run: TheRun, parts: Parts) -> list[views.Downloads]:
    """What can be downloaded of each finished version."""
    has_model = run.study.goal != "describe"
    listed = []
    for version in run.versions:
        note = None
        try:
            if has_model:
                Model.from_archive(_archive(run, parts, version.number)).fit(None)
        except InputError as error:
            note = str(error)
        has = {"has_model": has_model, "has_onnx": has_model and not note, "note": note}
        listed.append(views.Downloads.model_validate(dict(version) | has))
    return listed


@router.get("/model", response_class=Response, responses=http.ZIP)
def get_model(run: TheRun, parts: Parts, version: Version = None) -> Response:
    """The model of a version: by default the latest, or with none yet that of the last round."""
    return _attachment(_archive(run, parts, version), f"model-{run.id}.zip", "application/zip")


@router.get("/onnx", response_class=Response, responses=http.BYTES)
def get_onnx(
    run: TheRun, parts: Parts, site: str | None = None, version: Version = None
) -> Response:
    """The same model as ONNX, with the federation's calibration or with that of `site`."""
    from rarefed_shared.model.onnx_export import to_onnx  # slow to import

    content = to_onnx(Model.from_archive(_archive(run, parts, version)), site)
    return _attachment(content, f"model-{run.id}.onnx", "application/octet-stream")


@router.get("/report", response_class=HTMLResponse)
async def get_report(run: TheRun, parts: Parts, version: Version = None) -> str:
    """The report on that same model, as one self-contained page."""
    if version := version or len(run.versions):
        run = await asyncio.to_thread(parts.coordinator.store.result, run.id, version)
    view = parts.coordinator.view(run, results.view)
    return await asyncio.to_thread(lambda: report.render(view, _rounds_to_plot(run, parts)))


@router.get("/curves", response_class=HTMLResponse)
def get_curves(run: TheRun, parts: Parts) -> str:
    """Each site's loss and AUROC by round, as a fragment of HTML with inline SVG."""
    return report.render_curves(_rounds_to_plot(run, parts))


def _compared(run: RunRecord, other: str, parts: Leading) -> views.RunComparison:
    """The latest version of each."""
    store, finished = parts.coordinator.store, []
    for one in (run, store.get(other)):
        if not one.versions:
            raise ConflictError(f"Run {one.id} has not finished, so it cannot be compared.")
        finished.append(store.result(one.id, len(one.versions)))
    return comparison.compare(*finished)


@router.get("/compare/{other}")
def compare_runs(run: TheRun, other: str, parts: Parts) -> views.RunComparison:
    """This run's figures less another's, paired by patient."""
    return _compared(run, other, parts)


@router.get("/compare/{other}/report", response_class=HTMLResponse)
def get_comparison(run: TheRun, other: str, parts: Parts) -> str:
    """The same as one self-contained page, with both decision curves."""
    return report.render_comparison(_compared(run, other, parts))


def _rounds_to_plot(run: RunRecord, parts: Leading) -> list[views.Round]:
    every = 1 + run.round // _PLOTTED_ROUNDS
    return parts.coordinator.store.rounds(run.id, 0, run.round // every, every)
