"""What an operator can do to a run. Each command returns the change to commit, or refuses."""

from collections.abc import Mapping
from datetime import datetime

from rarefed_aggregator.run import given, transitions
from rarefed_aggregator.run.state import Change, RunRecord, Status
from rarefed_shared import learners, sums
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import ConflictError, InputError, NotFoundError
from rarefed_shared.model.signed import tensor_of
from rarefed_shared.plan.plan import Plan
from rarefed_shared.study import Study
from rarefed_shared.training import MAX_ROUNDS
from rarefed_shared.wire import masks

_ONLY: dict[transitions.Command, str] = {
    "extend": "wait, or cancel that",
    "cancel": "only an active run can be cancelled",
    "resume": "only a failed or cancelled run resumes",
    "drop": "to go on without a site, add rounds first",
    "score": "only a finished model can be scored",
}


def start(
    run_id: str,
    study: Study,
    keys: Mapping[str, str],
    now: datetime,
    software: str,
    earlier: Mapping[str, given.Earlier] = {},
) -> Change:
    """`keys` has each site of the run, with "" for one that has not enrolled. The study has been
    completed with its `earlier` models."""
    roster = tuple(sorted(keys))
    check_roster(study, len(roster))
    least = study.federation.min_sites
    if least and least > len(roster):
        raise InputError(f"federation.min_sites is {least}, but the run has {len(roster)} sites.")
    if least and study.masked(len(roster)) and least < masks.quorum(len(roster)):
        raise InputError(
            f"federation.min_sites is {least}, but sites unmask a sum only when at least "
            f"{masks.quorum(len(roster))} of the {len(roster)} have contributed. Raise it, or set "
            "federation.masking to false."
        )
    plan = Plan(study=study, roster=roster, given={n: one.model for n, one in earlier.items()})
    plan, tensors, _ = plan.start({tensor_of(n): one.weights for n, one in earlier.items()})
    if plan.trains:
        _check_size(plan)
    known = {site: key for site, key in keys.items() if key}
    change = Change(
        RunRecord(id=run_id, created_at=now, software=software, training=plan, keys=known)
    )
    change.set_checkpoint(tensors)
    change.tell("state", "started")
    for warning in given.warnings(earlier, roster):
        change.warn(warning)
    return change


def check_roster(study: Study, sites: int) -> None:
    if not sites:
        raise ConflictError("A run needs a site. Invite one with `rarefed sites invite NAME`.")
    if study.federation.masking and sites < 2:
        raise InputError("federation.masking needs two sites or more.")
    if study.evaluation.leave_one_site_out and study.goal == "train" and sites < 3:
        raise InputError("evaluation.leave_one_site_out needs three sites or more.")


def _check_size(plan: Plan) -> None:
    """Refuses now what would later be too large for one message. Scaling may triple the inputs."""
    parameters = learners.of(plan.study).sizes(plan).at_once
    if 3 * 8 * parameters > sums.MAX_BYTES:
        raise InputError(
            f"The models that this study trains at once have {parameters:,} parameters; "
            f"the limit is {sums.MAX_BYTES // 24:,}. Choose a smaller training.hidden."
        )


def status_after(run: RunRecord, command: transitions.Command) -> Status:
    """Refuses a command that the run does not take."""
    if command in ("extend", "score") and not run.training.trains:
        raise ConflictError(f"Run {run.id} trains no model: its goal is to {run.study.goal}.")
    if command in ("extend", "score") and run.study.privacy:
        raise ConflictError(
            f"Run {run.id} is private, and its own steps spend all of its budget. Start another "
            f"run; `goal: validate` with `model: {{run: {run.id}}}` scores its model elsewhere."
        )
    if command == "extend" and run.study.recipe == "regression":
        raise ConflictError(f"Run {run.id} is an exact fit, so more rounds would change nothing.")
    standing: transitions.Standing = "scoring" if run.scoring else run.status
    if standing == "finished" and not run.verifiable:
        standing = "unsigned"
    status = transitions.COMMANDS[command].get(standing)
    if (standing, command) == ("unsigned", "score"):
        raise given.unsigned(run)
    if status is None:
        words = f"being scored at {run.scoring.roster[0]}" if run.scoring else run.status
        raise ConflictError(f"Run {run.id} is {words}; {_ONLY[command]}.")
    return status


def _begin(run: RunRecord, command: transitions.Command) -> Change:
    """A change in which the run is active, if the command makes it so."""
    status, change = status_after(run, command), Change.reopening(run)
    if status == "active" != run.status:
        change.run.status, change.run.absent, change.run.refused_by = "active", (), ()
        change.run.error = change.run.error_code = None
    if run.status == "finished":
        change.run.progress = 0
    if status == "active" and not run.verifiable:
        _begin_again(change)
    return change


def _begin_again(change: Change) -> None:
    """Nodes do no step that they cannot check, so a run with no proofs is done from the start."""
    run, old = change.run, change.run.training
    plan = Plan(study=old.study, roster=old.roster, added_rounds=old.added_rounds)
    run.training, tensors, _ = plan.start({})
    run.verifiable, run.last_round, run.salt, run.rounds_trained = True, None, 0, {}
    change.clear_figures()
    change.set_checkpoint(tensors)
    change.tell("state", "begun again, so that its sites can check each step")


def rekey(run: RunRecord, keys: Mapping[str, str]) -> Change | None:
    """For sites that have enrolled, or enrolled again. Nodes then ask their operators anew."""
    changed = {s: keys[s] for s in run.plan.roster if s in keys and run.keys.get(s) != keys[s]}
    if run.scoring or not changed:
        return None
    change = Change.reopening(run)
    change.run.keys = run.keys | changed
    for site in sorted(changed.keys() & run.keys.keys()):
        change.tell("site", f"{site} has a new key")
    return change


def extend(run: RunRecord, checkpoint: Tensors, rounds: int, planned: int | None = None) -> Change:
    change = _begin(run, "extend")
    if planned not in (None, run.rounds):
        raise ConflictError(
            f"Run {run.id} now has {run.rounds} rounds, and not {planned}. None were added."
        )
    if run.rounds + rounds > MAX_ROUNDS:
        raise InputError(f"A run can have at most {MAX_ROUNDS:,} rounds.")
    plan = change.run.training.extended(rounds, checkpoint)
    if plan.position != change.run.training.position:
        change.run.salt, change.run.salt_token = 0, ""
    change.clear_figures()
    change.run.training = plan
    change.tell("state", f"extended by {rounds} to {change.run.rounds} rounds")
    return change


def cancel(run: RunRecord) -> Change:
    change = _begin(run, "cancel")
    change.end("cancelled")
    return change


def resume(run: RunRecord) -> Change:
    change = _begin(run, "resume")
    change.tell("state", "resumed")
    return change


def drop(run: RunRecord, site: str) -> Change:
    roster = run.training.roster
    if site not in roster:
        raise NotFoundError(f'Run {run.id} has no site "{site}".')
    change = _begin(run, "drop")
    if len(roster) == 1:
        raise ConflictError(f"{site} is the run's last site. Cancel the run instead.")
    check_roster(run.study, len(roster) - 1)
    change.exclude({site: "dropped by an operator"})
    return change


def score(run: RunRecord, checkpoint: Tensors, site: str) -> Change:
    """Has a site that did not train the model calibrate and score it."""
    change = _begin(run, "score")
    check_is_new(run, site)
    change.run.scoring = run.training.scoring_at(site, checkpoint)
    change.tell("state", f"scoring at {site}")
    return change


def check_is_new(run: RunRecord, site: str) -> None:
    if site in run.training.roster:
        raise ConflictError(f"{site} trained this model; its results are in the run.")
    if trained := run.rounds_trained.get(site):
        raise ConflictError(
            f"{site} trained this model for {trained} of its {run.round} rounds, so its patients "
            "are not new to it."
        )
    if site in run.fitted_at:
        raise ConflictError(f"{site} helped to fit this model, so its patients are not new to it.")
