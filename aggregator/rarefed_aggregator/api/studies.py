"""Routes for writing a study."""

import asyncio

from fastapi import APIRouter, Request, Response

from rarefed_aggregator.api.context import Operator, Parts
from rarefed_aggregator.api.runs import TheRun
from rarefed_shared import documents, views
from rarefed_shared.errors import ConflictError, InputError
from rarefed_shared.service import http
from rarefed_shared.study import Study

router = APIRouter(tags=["studies"])

_YAML = "application/yaml"


@router.post("/check", openapi_extra=http.STUDY_BODY)
async def check_study(request: Request, parts: Parts, _: Operator) -> views.StudyCheck:
    """Whether the study in the body would start, and with whom. It asks no site. Role: operator."""
    body, verdict = await request.body(), views.StudyCheck(problem=None)
    try:
        verdict.yaml = await asyncio.to_thread(documents.as_yaml, body, "The study")
        study = await asyncio.to_thread(documents.parse, Study, body, "The study")
        verdict.study, verdict.classes = documents.stated(study), list(study.classes)
        run = await parts.coordinator.rehearse(study)
    except (InputError, ConflictError) as error:
        verdict.problem = str(error)
    else:
        verdict.sites, verdict.masked = list(run.plan.roster), run.plan.masked
        verdict.warnings = [one.message for one in run.warnings]
    return verdict


@router.get("/runs/{id}/study", response_class=Response, responses={200: {"content": {_YAML: {}}}})
def get_study(run: TheRun) -> Response:
    """A run's study as YAML, to change and start again."""
    return Response(documents.to_yaml(run.study), media_type=_YAML)
