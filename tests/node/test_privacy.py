"""Private runs on real nodes under the default policy: what leaves, and what it costs."""

import math
import random
import shutil

import dp_accounting
import numpy as np
import pytest
from pydantic import ValidationError

from rarefed_aggregator.pages import report
from rarefed_aggregator.run import commands, results
from rarefed_node import views
from rarefed_node.control.ledger_reader import LedgerReader
from rarefed_node.gate import noise
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared import accounting
from rarefed_shared.errors import ConflictError, RefusedError
from rarefed_shared.plan.plan import Plan
from rarefed_shared.steps.profile import Profile
from rarefed_shared.wire.masks import Ring
from tests.support import cohorts, private, studies
from tests.support.figures import DEFAULT_POLICY
from tests.support.world import World

DESCRIBE = private.GOALS["describe"]
FIVE = dict.fromkeys("abcde", 300)


def world_of(folder, sizes=private.SIZES, **policy):
    return World(folder, sizes, DEFAULT_POLICY | policy)


def budgets(world):
    """Each different (spent, reserved) among the nodes."""
    return {(b.spent, b.reserved) for b in (s.budget.standing() for s in world.states.values())}


def draws(world, name):
    with world.states[name].store.transaction() as db:
        return dict(db.execute("SELECT run_id || position, terms FROM draws").fetchall())


def at(kind, phase):
    def reached(machine):
        now = machine.task(machine.members[0])[0].masking.phase
        return (machine.brief.step.kind, now) == (kind, phase)

    return reached


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"features": cohorts.FEATURES}, "needs a `range`.*: chol"),
        ({"recipe": "regression"}, "exact fit"),
        ({"recipe": "paper-mixup"}, "mixing"),
        ({"training": {"hidden": [8]}}, "training.hidden"),
        ({"evaluation": {"folds": 5}}, "each fold"),
        ({"evaluation": {"leave_one_site_out": True}}, "each site"),
        ({"evaluation": {"compare": {"old": private.FORMULA}}}, "goal: validate"),
        ({"epsilon": 0}, "greater than"),
    ],
)
def test_what_cannot_be_private_is_refused_with_the_reason(keys, words):
    with pytest.raises(ValidationError, match=words):
        private.study(**keys)


def test_only_noisy_sums_leave_and_the_site_keeps_its_exact_figures(tmp_path):
    world = world_of(tmp_path)
    run = studies.finish(world, private.study(evaluation={"subgroups": ["sex"]}))
    assert run.privacy.model_dump() == {"epsilon": 3, "delta": 1e-6} and budgets(world) == {(3, 0)}
    low, high = run.within_site_interval
    assert 0.6 < low < run.within_site_auroc < high and set(run.pooled.subgroups["sex"]) == {
        "female",
        "male",
    }
    assert all(one.rows is None and not one.performance for one in run.sites.values())
    answers = [reply.frame.answer for _, reply in world.received if reply.tensors]
    assert len({one.report for one in answers}) == 1 and 'flow":null' in answers[0].report
    assert {one.stamp[:16] for one in answers} == {bytes(16)}
    exported, state = world.commits[-1].model.card, world.states["west"]
    assert not any(fit.calibration for fit in exported.sites.values())
    (own,) = state.results.of_run(run.id)
    assert 50 < own.performance.model.rows < 110 and own.performance.local.metrics.auroc > 0.6
    patient = {"age": 80, "chol": 250, "smoker": 1, "sex": "male"}
    assert state.models.predict(None, state.site_file(), [patient], False).predictions[0].risk > 0.5
    entries = LedgerReader(state.store, run.id).newest(0, 999)
    noted = [one.figures for one in entries if one.kind == "privacy budget"]
    assert noted == [{"epsilon": 3, "delta": 1e-6}]
    with pytest.raises(ConflictError, match="private"):
        commands.extend(world.run, world.checkpoint, 1)
    with pytest.raises(ConflictError, match="goal: validate"):
        commands.score(world.run, world.checkpoint, "east")

    keys = {"goal": "validate", "model": {"run": run.id}, "features": {}}
    checked = studies.finish(world, private.study(2, **keys), earlier=[world.finished()])
    assert 0.7 < checked.within_site_auroc < 0.9 and budgets(world) == {(5, 0)}


def test_a_step_that_declares_no_sensitivity_is_refused(tmp_path, monkeypatch):
    world = world_of(tmp_path)
    monkeypatch.setattr("rarefed_shared.plan.private.counting.Headcount", lambda share: Profile())
    run = world.begin(private.study()).advance()
    assert run.status == "failed" and "declares no sensitivity" in run.error
    assert not any(reply.tensors for _, reply in world.received)


def test_a_node_spends_no_more_than_the_studys_epsilon_whatever_the_plan_says(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("rarefed_shared.plan.private.shares.left", lambda context: 0.9)
    run = world_of(tmp_path).begin(private.study(**DESCRIBE)).advance()
    assert run.status == "failed" and "would spend more" in run.error


@pytest.mark.parametrize("goal", private.GOALS)
@pytest.mark.parametrize(("epsilon", "sites", "fewest"), [(1, 3, 3), (3, 5, 4), (8, 3, 2)])
def test_a_second_accountant_agrees(monkeypatch, goal, epsilon, sites, fewest):
    """On the noise that is left with the fewest sites, of which one works with the aggregator."""
    private.seed_noise(monkeypatch, 0)
    keys = {"target": cohorts.TIMED, "federation": {"min_sites": fewest}} | private.GOALS[goal]
    study = private.study(epsilon, **keys)
    rows = (cohorts.cohort(cohorts.timed(cohorts.frame(900, n))) for n in range(sites))
    nodes = {f"s{n}": private.site(f"s{n}", study, one) for n, one in enumerate(rows)}
    events = {"all": [], "training": [], "test": []}
    for brief, *_ in private.steps(study, nodes):
        declared = noise.declared(brief)
        for part, scale in declared.scales(brief.plan).items():
            multiplier = scale * math.sqrt(fewest - 1) / declared.parts[part].in_fixed_point
            events[declared.side].append(dp_accounting.GaussianDpEvent(multiplier))
    for side in ("training", "test"):
        accountant = dp_accounting.rdp.RdpAccountant(list(np.geomspace(1.5, 200, 400)))
        accountant.compose(dp_accounting.ComposedDpEvent(events["all"] + events[side]))
        assert 0.997 * epsilon < accountant.get_epsilon(1e-6) <= epsilon


def test_the_samplers_noise_is_whole_fresh_and_as_large_as_asked():
    first, second = (np.array(accounting.gaussian(1e8)([5] * 3000)) for _ in range(2))
    assert first.dtype == np.int64 and abs(np.corrcoef(first, second)[0, 1]) < 0.12
    assert first.std() == pytest.approx(1e8, rel=0.08)


@pytest.mark.parametrize(
    ("sites", "federation", "sharers"),
    [
        (1, {}, 1),
        (2, {}, 1),
        (10, {}, 9),
        (10, {"min_sites": 6}, 5),
        (10, {"masking": False}, 1),
        (5, {"min_sites": 3}, 1),
    ],
)
def test_sites_share_the_noise_only_where_masks_hold_against_one_of_them(
    sites, federation, sharers
):
    plan = Plan(study=private.study(federation=federation), roster=tuple("abcdefghij"[:sites]))
    assert plan.noise_sharers == sharers


def test_an_unbroken_ring_stays_tied_without_any_one_site():
    dice, ring, verdicts = random.Random(0), Ring(tuple(f"s{n}" for n in range(60)), b""), set()
    for _ in range(300):
        present = set(dice.sample(ring.members, dice.randrange(8, 30)))
        is_tied = all(ring.connects(present - {one}) for one in present)
        assert is_tied or not ring.is_unbroken(present)
        verdicts.add((ring.connects(present), is_tied, ring.is_unbroken(present)))
    assert {(True, False, False), (True, True, True)} <= verdicts


def test_a_restored_backup_and_restarts_get_the_same_answers_and_spend_nothing(tmp_path):
    world = world_of(tmp_path, max_epsilon=3)
    world.begin(private.study()).advance(at("tabulate", masking.PHASE_INPUT))
    backup = world._stored, world.arrays
    first, drawn = world.advance(), draws(world, "west")
    world._stored, world.arrays = backup
    for name in world.states:
        world.restart_node(name)
        world.responders[name].keep_only(set(), {})
    world.restart_aggregator()
    again = world.endure(0)
    assert (again.model_sha256, again.pooled) == (first.model_sha256, first.pooled) != (None, None)
    assert draws(world, "west") == drawn and budgets(world) == {(3, 0)}


def test_two_runs_that_race_cannot_overspend_and_a_cancelled_one_gives_back_the_rest(tmp_path):
    world = world_of(tmp_path, max_epsilon=5)
    world.begin(private.study()).advance(at("tabulate", masking.PHASE_INPUT))
    assert budgets(world) == {(0.53, 2.47)}  # the first count takes 4% of ρ
    first = world._stored, world.arrays
    world.command(commands.start("f" * 12, private.study(), world.keys, world.run.created_at, ""))
    world.arrays = type(world.arrays)()
    world.restart_aggregator()
    assert "has 2 left, while other runs have reserved 2.47" in world.advance().error
    assert studies.finish(world, private.study(4.4, **DESCRIBE)).privacy.epsilon == 4.4
    assert budgets(world) == {(4.93, 0)}
    world._stored, world.arrays = first
    world.restart_aggregator()
    assert "has 0.6 left" in world.advance().error and budgets(world) == {(4.93, 0)}


def test_a_larger_delta_is_charged_for(tmp_path):
    world = world_of(tmp_path)
    study = cohorts.study(
        features=private.FEATURES, privacy={"epsilon": 3, "delta": 1e-4}, **DESCRIBE
    )
    assert studies.finish(world, study).privacy.epsilon == 3
    ((spent, _),) = budgets(world)
    assert 3.6 < spent < 3.8


@pytest.mark.parametrize(
    ("policy", "study", "words"),
    [
        ({"require_privacy": True}, cohorts.study(**DESCRIBE), "policy.require_privacy"),
        ({"max_epsilon": 2.9}, private.study(), "has 2.9 left"),
        ({}, private.study(50), "up to 10"),
    ],
)
def test_the_policy_refuses_before_anyone_is_asked_to_approve(tmp_path, policy, study, words):
    run = world_of(tmp_path, approval="manual", **policy).begin(study).advance()
    assert (run.error_code, words in run.error) == ("policy", True)


def test_an_approval_shows_the_budget_and_is_for_one_run(tmp_path):
    world, study = world_of(tmp_path, approval="manual", max_epsilon=10), private.study(**DESCRIBE)
    for spent in (0, 3):
        world.begin(study).phase()
        assert {reply.frame.hold.code for _, reply in world.received} == {"approval"}
        for state in world.states.values():
            _, asked = state.approvals.newest(0, 1)[0]
            assert (asked.state, asked.run_id) == ("pending", world.run.id)
            words = (
                f"asks for 3 of this site's privacy budget, of which other runs have spent {spent} "
            )
            assert words in " ".join(asked.summary) and asked.budget.left == 10 - spent
            state.approvals.approve(asked.id, views.Approval())
        world.restart_aggregator()
        assert world.advance().status == "finished"


@pytest.mark.parametrize("fault", ["rows", "values", "column"])
def test_what_depends_on_the_rows_looks_like_a_wait_for_the_operator(tmp_path, fault):
    rows = cohorts.frame(200)
    rows = {"rows": rows[:19], "values": rows.assign(sex="x"), "column": rows.drop(columns="age")}[
        fault
    ]
    world = World(tmp_path, policy=DEFAULT_POLICY, frames={"a": rows, "b": cohorts.frame(200)})
    reply = world.begin(private.study()).ask("a")
    assert reply.frame.hold.reason == "awaiting its operator's approval" and reply.cause
    assert world.states["a"].budget.standing().reserved == 0


def test_too_few_patients_are_told_after_the_first_count(tmp_path, monkeypatch):
    private.seed_noise(monkeypatch, 0)
    world = world_of(tmp_path, dict.fromkeys("abc", 40))
    run = results.view(world.begin(private.study(0.5)).advance(), {})
    assert run.error_code == "too-few" and 'class "ill"' in run.error and "ε = 0.5" in run.error
    assert run.privacy.epsilon < 0.1 and len(draws(world, "a")) == 1
    assert "too few for" in report.render(run, [])
    world.begin(private.study(8)).advance(at("tabulate", masking.PHASE_INPUT))
    assert budgets(world).pop()[1] < 8 and [one.code for one in world.run.warnings] == ["too-few"]
    assert studies.finish(world, private.study(0.1, **DESCRIBE)).baseline[0].mean is None


def test_a_run_goes_on_with_the_fewest_sites_and_charges_an_absent_one_less(tmp_path):
    world = world_of(tmp_path, FIVE)
    world.begin(private.study(federation={"min_sites": 4}))
    world.advance(at("gradient", masking.PHASE_CONFIRM))
    assert world.advance(silent=["e"]).pooled.model.sites == list("abcd")
    spent = {name: state.budget.standing().spent for name, state in world.states.items()}
    assert spent["a"] == 3 and 1 < spent["e"] < 2


def test_a_noisy_answer_is_unmasked_for_one_set_of_sites_only(tmp_path):
    world = world_of(tmp_path, FIVE)
    world.begin(private.study(federation={"min_sites": 4}, **DESCRIBE))
    world.advance(at("tabulate", masking.PHASE_INPUT))
    backup = world._stored, world.arrays
    world.advance(at("tabulate", masking.PHASE_UNMASK))
    task, tensors = world.machine.task("a")
    task.masking.confirmations.clear()
    assert "too few sites have signed" in world.ask("a", (task, tensors)).frame.refusal.reason
    world._stored, world.arrays = backup
    world.restart_aggregator()
    world.received.clear()
    assert "would take their noise off" in world.advance(silent=["a"]).error
    assert not any(reply.frame.answer.masking.shares for _, reply in world.received)


def test_a_step_that_was_sealed_without_a_site_is_repeated_without_it(tmp_path):
    world = world_of(tmp_path, FIVE)
    world.begin(private.study(federation={"min_sites": 4}, **DESCRIBE))
    world.advance(at("tabulate", masking.PHASE_INPUT))
    world.advance(at("tabulate", masking.PHASE_UNMASK), silent=["e"])
    world.command(commands.cancel(world.run))
    world.command(commands.resume(world.run))
    assert world.advance().training.findings.description.sites == list("abcde")


def test_a_site_that_is_lost_can_be_dropped_and_the_others_add_more_noise(tmp_path):
    world = world_of(tmp_path, FIVE)
    world.begin(private.study(**DESCRIBE)).advance(at("tabulate", masking.PHASE_INPUT))
    world.phase(silent=["e"])
    before, brief = draws(world, "a"), world.machine.brief
    world.command(commands.drop(world.run, "e"))
    assert world.advance().status == "finished"
    assert [draws(world, "a")[key] == terms for key, terms in before.items()] == [True, False]
    assert world.states["a"].budget.standing().spent == 3
    with pytest.raises(RefusedError, match="for other sites"):
        world.states["a"].budget.drawn(brief, "a", None)


def test_a_node_that_lost_its_state_counts_what_the_run_has_spent(tmp_path):
    world = world_of(tmp_path)
    world.begin(private.study()).advance(at("gradient", masking.PHASE_INPUT))
    shutil.rmtree(tmp_path / "west")
    world.install("west", tmp_path / "west", cohorts.frames(private.SIZES)["west"], DEFAULT_POLICY)
    world.command(commands.rekey(world.run, world.keys))
    assert world.advance().status == "finished" and budgets(world) == {(3, 0)}
