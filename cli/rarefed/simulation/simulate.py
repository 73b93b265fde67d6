"""One run on a local federation, from tables to an export."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rarefed.client import Client
from rarefed.result import Result
from rarefed.simulation.federation import LocalFederation
from rarefed_shared import views
from rarefed_shared.errors import InputError, RarefedError
from rarefed_shared.study import Study

if TYPE_CHECKING:
    from rarefed_shared.model.inputs import Scaling

_PASSING = ("approval", "paused", "deadline", "slow", "source-changing")


def check_study(study: Study, sites: Mapping[str, Path]) -> None:
    if named := [one.run for one in study.given.values() if one.run]:
        raise InputError(
            f"A simulation has no earlier run {named[0]}. Score its rows with that model, and give "
            "the risks as `{column: NAME}`; or use an aggregator, such as `simulate --serve` keeps."
        )
    if unknown := set(study.federation.sites or ()).difference(sites):
        raise InputError(f"federation.sites names {', '.join(sorted(unknown))}, with no rows here.")
    if study.privacy:  # a node would tell only its operator of a fault, and wait
        from rarefed.simulation.sites import try_reading

        try_reading(study, sites)


def run_study(
    federation: LocalFederation,
    client: Client,
    study: Study,
    on_event: Callable[[views.Event], None],
) -> views.Run:
    """Nobody would restart a simulation's node or database, so waiting for one is a failure."""
    run_id, seen = client.start(study).id, 0
    while True:
        try:
            for event in client.events(run_id, seen):
                seen = event.id or seen
                on_event(event)
                if event.type == "waiting":
                    run = client.run(run_id)
                    if run.state == "waiting" and set(run.waiting_codes.values()) <= {"slow"}:
                        raise RarefedError(f"The run is {run.activity}")
                    for name, code in run.waiting_codes.items():
                        if code not in _PASSING:
                            federation.check()
                            raise RarefedError(f"{name}: {run.waiting_reasons[name]}")
            run = client.run(run_id)
        except RarefedError:
            federation.check()
            raise
        if run.state == "finished":
            return run
        if run.state in ("failed", "cancelled"):
            raise InputError(run.error or "It was cancelled.")


def result(
    client: Client, run_id: str, site_files: Mapping[str, Path], left_out: Mapping[str, str]
) -> Result:
    """`left_out` are the sites that were too small, of which the aggregator never heard."""
    found = client.result(run_id)
    if left_out:
        from rarefed_aggregator.pages import report

        found.run.left_out |= left_out
        found = replace(found, report=report.render(found.run, list(client.rounds(run_id))))
    if found.archive and found.run.settings and found.run.settings.scaling == "site-minmax":
        return _with_site_scaling(found, found.archive, site_files)
    return found


def _with_site_scaling(found: Result, archive: bytes, site_files: Mapping[str, Path]) -> Result:
    """Minima and maxima never reach the aggregator, but here the nodes' folders are at hand."""
    from rarefed_shared.model.file import Fit, Model
    from rarefed_shared.model.onnx_export import to_onnx

    model, run = Model.from_archive(archive), found.run
    kept = {name: site_files[name].parent / "models" / f"{run.id}.zip" for name in model.card.sites}
    fits = {name: Model.load(file).card.sites[name] for name, file in kept.items() if file.exists()}
    pooled = _pooled([(run.sites[n].training_rows or 0, f.scaling or ()) for n, f in fits.items()])
    federation = Fit(scaling=pooled, calibration=model.card.federation.calibration)
    card = model.card.model_copy(update={"federation": federation, "sites": fits})
    model = Model(card, model.weights)
    try:
        return replace(found, archive=model.archive(), onnx=to_onnx(model), notes=())
    except InputError as error:
        return replace(found, archive=model.archive(), notes=(f"No model.onnx. {error}",))


def _pooled(scalings: list[tuple[int, Scaling]]) -> Scaling:
    pooled = []
    for place, first in enumerate(scalings[0][1]):
        inputs = [(rows, scaling[place]) for rows, scaling in scalings]
        # A site that lacks the column, or has one value throughout, trained on zeros for it.
        inputs = [(rows, one) for rows, one in inputs if one.spread] or inputs[:1]
        low = min(one.offset for _, one in inputs)
        high = max(one.offset + one.spread for _, one in inputs)
        fill = sum(rows * one.fill for rows, one in inputs) / sum(rows for rows, _ in inputs)
        pooled.append(first.model_copy(update={"fill": fill, "offset": low, "spread": high - low}))
    return tuple(pooled)
