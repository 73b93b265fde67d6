"""What an operator can do to a run. Each command returns the change to commit, or refuses.

command   from                       to
extend    any                        active
cancel    active                     cancelled
resume    failed, cancelled          active
drop      active, failed, cancelled  active (a cancelled run stays so)
visit     finished                   active, then finished whatever the visitor answers
"""

from collections.abc import Iterable
from datetime import datetime

from rarefed_aggregator.run import plan
from rarefed_aggregator.run.state import Change, Run
from rarefed_shared import recipes, sums
from rarefed_shared.errors import ConflictError, InputError, NotFoundError
from rarefed_shared.steps import Evaluate, Profile, network_for
from rarefed_shared.study import Study
from rarefed_shared.training import MAX_ROUNDS
from rarefed_shared.wire import masks
from rarefed_shared.wire.frames import Tensors


def start(run_id: str, study: Study, sites: Iterable[str], now: datetime, software: str) -> Change:
    roster = tuple(sorted(sites))
    _check_roster(study, len(roster))
    least = study.federation.min_sites
    if least and least > len(roster):
        raise InputError(f"federation.min_sites is {least}, but the run has {len(roster)} sites.")
    if least and study.masked(len(roster)) and least < masks.quorum(len(roster)):
        raise InputError(
            f"federation.min_sites is {least}, but sites unmask a sum only when at least "
            f"{masks.quorum(len(roster))} of the {len(roster)} have contributed. Raise it, or set "
            "federation.masking to false."
        )
    _check_size(study, len(roster))
    run = Run(
        id=run_id, created_at=now, software=software, study=study, roster=roster, step=Profile()
    )
    change = Change(run, checkpoint={})
    change.tell("state", "started")
    return change


def _check_roster(study: Study, sites: int) -> None:
    if not sites:
        raise ConflictError("A run needs a site. Invite one with `rarefed sites invite NAME`.")
    if study.federation.masking and sites < 2:
        raise InputError("federation.masking needs two sites or more.")
    if study.evaluation.leave_one_site_out and sites < 3:
        raise InputError("evaluation.leave_one_site_out needs three sites or more.")


def _check_size(study: Study, sites: int) -> None:
    """Refuses now what would later be too large for one message. Scaling may triple the inputs."""
    sizes = [network_for(study, None, one).size for one in recipes.candidates(study, 1000, 1)]
    search = recipes.FOLDS * sum(sizes) if recipes.searches(study) else 0
    final = max(sizes) * (1 + sites * study.evaluation.leave_one_site_out)
    if 3 * 8 * max(search, final) > sums.MAX_BYTES:
        raise InputError(
            f"The models that this study trains at once have {max(search, final):,} parameters; "
            f"the limit is {sums.MAX_BYTES // 24:,}. Choose a smaller training.hidden."
        )


def extend(run: Run, checkpoint: Tensors, rounds: int) -> Change:
    if run.visitor:
        raise ConflictError(f"{run.visitor} is scoring this run's model. Wait, or cancel that.")
    if run.rounds + rounds > MAX_ROUNDS:
        raise InputError(f"A run can have at most {MAX_ROUNDS:,} rounds.")
    change = _reactivating(run)
    change.run.added_rounds += rounds
    if run.round:
        change.run.step = plan.after_round(change.run, checkpoint)
    change.tell("state", f"extended by {rounds} to {change.run.rounds} rounds")
    return change


def cancel(run: Run) -> Change:
    if run.status != "active":
        raise ConflictError(f"Run {run.id} is already {run.status}.")
    change = Change.reopening(run)
    change.end("cancelled")
    return change


def resume(run: Run) -> Change:
    if run.status not in ("failed", "cancelled"):
        raise ConflictError(
            f"Run {run.id} is {run.status}; only a failed or cancelled run resumes."
        )
    change = _reactivating(run)
    change.tell("state", "resumed")
    return change


def drop(run: Run, site: str) -> Change:
    if site not in run.roster:
        raise NotFoundError(f'Run {run.id} has no site "{site}".')
    if run.status == "finished" or run.visitor:
        raise ConflictError(
            f"Run {run.id} has finished. To go on without a site, add rounds first."
        )
    if len(run.roster) == 1:
        raise ConflictError(f"{site} is the run's last site. Cancel the run instead.")
    _check_roster(run.study, len(run.roster) - 1)
    change = _reactivating(run) if run.status == "failed" else Change.reopening(run)
    change.leave_out({site: "dropped by an operator"})
    return change


def visit(run: Run, checkpoint: Tensors, site: str) -> Change:
    """Has a site that did not train the model calibrate and score it."""
    if run.status != "finished" or run.calibration is None:
        raise ConflictError(f"Run {run.id} is {run.status}; only a finished model can be scored.")
    if site in run.roster:
        raise ConflictError(f"{site} trained this model; its results are in the run.")
    change = _reactivating(run)
    change.run.visitor = site
    final = plan.final_jobs(run, checkpoint)[:1]
    change.run.step = Evaluate(
        round=run.round, jobs=final, calibration=run.calibration, pooled=False
    )
    change.tell("state", f"scoring at {site}")
    return change


def _reactivating(run: Run) -> Change:
    change = Change.reopening(run)
    if run.status != "active":
        change.run.status, change.run.error, change.run.absent = "active", None, ()
    return change
