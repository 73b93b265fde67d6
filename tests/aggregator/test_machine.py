"""The run's logic, driven by hand."""

import itertools

import numpy as np
import pytest

from rarefed_aggregator.run import commands
from rarefed_node.responder import Reply
from rarefed_shared import sums
from rarefed_shared.errors import RarefedError
from rarefed_shared.learners.strategies import STRATEGIES
from rarefed_shared.plan.proof import TAG_LIMBS
from rarefed_shared.training import Settings
from rarefed_shared.wire import fixed_point
from tests.support import cohorts
from tests.support.world import World, in_round

CLEAR = {"masking": False}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


def begin(world, training=None, **federation):
    return world.begin(cohorts.quick(training, federation=CLEAR | federation))


def tampered(world, name, change):
    reply = world.ask(name)
    terms = reply.tensors[sums.TERMS].copy()
    changed = change(terms, sums.Vector(world.machine.brief.layout, terms[:-TAG_LIMBS]).parts)
    return Reply(reply.frame, {sums.TERMS: terms if changed is None else changed})


def test_the_average_is_equation_2(world):
    begin(world).advance(in_round(1))
    rows = {name: flow.training_rows for name, flow in world.run.flows.items()}
    assert rows == {"north": 240, "south": 160, "west": 112}
    for name, weight in {"north": 0.5, "south": -0.25, "west": 1.0}.items():

        def constant(_, parts, name=name, weight=weight):
            parts["final"][:] = fixed_point.encode([weight], 3, rows[name])

        world.deliver(name, tampered(world, name, constant))
    world.settle()
    assert set(world.checkpoint["final"].tolist()) == {(120 - 40 + 112) / 512}


def test_the_order_of_answers_does_not_change_the_model(world):
    digests = set()
    for order in itertools.permutations(cohorts.SITES):
        begin(world)
        while world.machine:
            for name in order:
                world.deliver(name, world.ask(name))
            world.settle()
        digests.add(world.run.model_sha256)
    assert len(digests) == 1
    assert world.begin(cohorts.quick(seed=1)).advance().model_sha256 not in digests


@pytest.mark.parametrize(
    ("name", "second"),
    [("fedadam", 0.99 * 1e-6 + 0.01 * 0.25), ("fedyogi", 1e-6 + 0.01 * 0.25)],
)
def test_adaptive_strategies_by_hand(name, second):
    weights, settings = np.ones(1, np.float32), Settings(server_rate=0.1)
    stepped, memory = STRATEGIES[name](weights, np.array([1.5]), None, settings)
    assert stepped[0] == pytest.approx(1 + 0.1 * 0.05 / (second**0.5 + 1e-3))
    _, (m, v) = STRATEGIES[name](stepped, stepped + 0.01, memory, settings)
    later = 0.99 * second + 0.01 * 1e-4 if name == "fedadam" else second - 0.01 * 1e-4
    assert (m[0], v[0]) == pytest.approx((0.9 * 0.05 + 0.1 * 0.01, later), rel=1e-4)


def _absurd(_, parts):
    parts["final"][0] = fixed_point.encode([1000.0], 3, 160)[0]


def _inflated(_, parts):
    parts["final: rows"][0] *= 100


BAD = {
    "not finite": lambda terms, _: np.full(len(terms), np.nan, np.float32),
    "wrong shape": lambda terms, _: terms[:-1],
    "larger than this training could have made it": _absurd,
    "more rows than were profiled": _inflated,
    "too large to add up": lambda terms, _: np.full_like(terms, -(2**63)),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_update_is_attributed_and_the_last_good_model_stays(world, fault):
    undisturbed = begin(world).advance().model_sha256
    good = begin(world).advance(in_round(2)).model_sha256
    world.deliver("north", world.ask("north"))
    assert fault in world.deliver("south", tampered(world, "south", BAD[fault]))
    world.settle()
    assert (world.run.status, world.run.model_sha256) == ("failed", good)
    assert world.run.error.startswith("south: its answer was refused")
    world.command(commands.resume(world.run))
    assert world.advance().model_sha256 == undisturbed


def test_with_sites_to_spare_a_run_goes_on_without_the_one_at_fault(world):
    begin(world, min_sites=2).advance(in_round(2))
    world.deliver("south", tampered(world, "south", _absurd))
    run = world.advance()
    assert (run.status, list(run.excluded), run.plan.roster) == (
        "finished",
        ["south"],
        ("north", "west"),
    )


def test_by_default_a_deadline_drops_nobody(world):
    begin(world).advance(in_round(2))
    world.phase(silent=["west"])
    assert (world.machine.blocked, world.machine.awaited, world.run.round) == (True, {"west"}, 1)
    world.command(commands.drop(world.run, "west"))
    assert world.advance().excluded == {"west": "dropped by an operator"}


@pytest.mark.parametrize("masking", [False, True])
def test_a_site_that_missed_a_deadline_is_recorded_and_rejoins(world, masking):
    begin(world, {"rounds": 5}, min_sites=2, masking=masking).advance(in_round(2))
    world.advance(in_round(3), silent=["west"])
    assert world.machine.members == ("north", "south")  # so that later steps do not wait for it
    world.machine.heard("west")
    assert world.advance().status == "finished"
    missing = {one.round: one.missing for change in world.commits for one in change.rounds}
    assert missing == {1: [], 2: ["west"], 3: ["west"], 4: [], 5: []}


def test_a_site_whose_answer_comes_just_too_late_is_asked_again(world):
    begin(world, min_sites=2, masking=True).advance(in_round(2))
    late = world.ask("west")
    world.phase(silent=["west"])  # the masked sum is committed without it
    world.deliver("west", late)
    assert world.advance(in_round(3)).last_round.missing == ["west"]
    assert "west" in world.machine.members


def test_a_returning_site_unblocks_a_step_that_it_was_not_asked_in(world):
    begin(world, min_sites=2).advance(in_round(2), silent=["west"])
    world.phase(silent=["south"])
    assert world.machine.blocked
    world.machine.heard("west")
    world.settle()
    assert world.advance(silent=["south"]).status == "finished"


@pytest.mark.parametrize("strategy", ["fedavg", "fedyogi"])
def test_adding_rounds_is_the_same_as_planning_them(world, strategy):
    planned = begin(world, {"rounds": 5, "strategy": strategy}).advance()
    begin(world, {"rounds": 3, "strategy": strategy}).advance()
    world.command(commands.extend(world.run, world.checkpoint, 2))
    extended = world.advance()
    assert (extended.round, extended.model_sha256) == (5, planned.model_sha256)
    assert extended.results == planned.results


def test_commands_that_make_no_sense_are_refused(world):
    run = begin(world).advance()
    for command in (commands.cancel, commands.resume, lambda r: commands.drop(r, "west")):
        with pytest.raises(RarefedError, match="finished"):
            command(run)
    with pytest.raises(RarefedError, match="at most 100,000 rounds"):
        commands.extend(run, world.checkpoint, 100_000)
    with pytest.raises(RarefedError, match="at least 2 of the 3 have contributed"):
        world.begin(cohorts.quick(federation={"min_sites": 1}))


@pytest.mark.parametrize("masking", [False, True])
@pytest.mark.slow
def test_no_schedule_of_faults_changes_the_model(tmp_path, masking):
    world = World(tmp_path)  # nodes remember the rounds that they unmasked without some site
    undisturbed = begin(world, masking=masking).advance()
    for seed in range(12):
        run = begin(world, masking=masking).endure(seed)
        assert (run.model_sha256, run.results) == (undisturbed.model_sha256, undisturbed.results)
