"""Earlier runs' models, made ready for a study that names them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import ValidationError

from rarefed_aggregator.run.state import RunRecord
from rarefed_shared.arrays import Floats
from rarefed_shared.documents import describe
from rarefed_shared.errors import ConflictError, InputError
from rarefed_shared.model.file import Model
from rarefed_shared.model.signed import SignedModel
from rarefed_shared.notices import Notice
from rarefed_shared.study import Study

_SIGNATURES = 3  # one is enough, and each travels with every step


class Earlier(NamedTuple):
    study: Study
    model: SignedModel
    weights: Floats


def unsigned(run: RunRecord) -> ConflictError:
    return ConflictError(
        f"Run {run.id} finished before sites signed their models, so no node would score it. "
        f"`rarefed runs resume {run.id}` repeats it on the same rows."
    )


def of_run(run: RunRecord, model: Model) -> Earlier:
    """`run` is as it was when it finished with that model."""
    if not run.card_signatures:
        raise unsigned(run)
    fit = model.card.federation
    if not (fit.scaling and fit.calibration):
        raise InputError(
            f"The model of run {run.id} has no scaling or calibration of the federation's, so it "
            "predicts only at its own nodes."
        )
    signed = SignedModel(
        card=model.card.model_copy(update={"sites": {}}),
        keys={site: run.keys.get(site, "") for site in run.training.roster},
        signatures=dict(list(run.card_signatures.items())[:_SIGNATURES]),
    )
    return Earlier(run.study, signed, model.weights)


def completed(study: Study, earlier: Mapping[str, Earlier]) -> Study:
    """With the columns that those models take, so that a hospital approves all that is read."""
    if not earlier:
        return study
    content = study.model_dump(exclude_unset=True)
    if study.model and study.model.run:
        validated = earlier[study.model.run]
        content["target"] = study.target or validated.study.target
        if not study.features and validated.study.goal == "train":
            features = validated.model.card.features.items()
            content["features"] = {n: one for n, one in features if n not in study.declared}
    for one in earlier.values():
        taken = {*content.get("features", ()), *content.get("columns", ())}
        more = {n: c for n, c in one.model.card.sheet.columns.items() if n not in taken}
        content["columns"] = content.get("columns", {}) | more
    try:
        study = Study.model_validate(content)
    except ValidationError as error:
        cause = describe(error.errors())
        raise InputError(f"The study, with the columns of its earlier models: {cause}") from None
    for run_id, one in earlier.items():
        if misfits := list(one.model.misfits(study)):
            raise InputError(
                f"The model of run {run_id} does not fit this study: {'; '.join(misfits[:5])}. "
                "A column that the study leaves out is taken from the model."
            )
    return study


def warnings(earlier: Mapping[str, Earlier], roster: tuple[str, ...]) -> Iterator[Notice]:
    for run_id, one in earlier.items():
        if makers := [site for site in roster if site in one.model.keys]:
            message = (
                f"The model of run {run_id} was fitted at {', '.join(makers)}. If it has seen any "
                "of these patients, its figures here flatter it."
            )
            yield Notice(code="not-new", message=message)
