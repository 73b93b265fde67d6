"""A run's progress, who is blamed for a failure, and what is offered next."""

import numpy as np
import pytest

from rarefed_aggregator.run import commands, standing
from rarefed_shared.errors import ConflictError
from rarefed_shared.notices import Hold
from tests.support import cohorts, private
from tests.support.world import World

STUDIES = {
    "default": cohorts.study(evaluation={"local_baseline": False}),
    "regression": cohorts.study(recipe="regression"),
    "describe": cohorts.study(goal="describe"),
    "private": private.study(8),
}


@pytest.mark.parametrize("name", STUDIES)
def test_progress_rises_with_every_step_and_keeps_near_the_share_of_steps_done(tmp_path, name):
    world = World(tmp_path, {"a": 300, "b": 200})
    assert world.begin(STUDIES[name]).advance().status == "finished"
    progress = np.array([one.run.progress for one in world.commits if not one.run.seal])
    assert progress[0] == 0 and progress[-1] == pytest.approx(1) and (np.diff(progress) > 0).all()
    assert np.abs(progress - np.linspace(0, 1, len(progress))).max() < 0.35


def test_rounds_are_added_once_and_their_progress_starts_again(tmp_path):
    world = World(tmp_path)
    run = world.begin(cohorts.quick()).advance()
    world.command(commands.extend(run, world.checkpoint, 2, planned=3))
    assert world.run.progress == 0
    with pytest.raises(ConflictError, match="now has 5 rounds"):
        commands.extend(world.run, world.checkpoint, 2, planned=3)


def test_a_failure_hears_the_sites_at_work_and_names_those_that_it_has_not(tmp_path):
    world = World(tmp_path)
    world.begin(cohorts.quick(features={"chl": {"type": "number"}}))
    world.deliver("north", world.ask("north"))
    assert world.machine.change(at_work={"south"}) is None
    world.deliver("south", world.ask("south"))
    run = world.machine.change(at_work={"south"}).run
    assert run.error.startswith('north, south: its data, column "chl"')
    assert run.error.endswith("Not tried yet at west, so the fault may be in the study.")
    assert standing.of(run, {}).can_go_without == []


@pytest.mark.parametrize(
    ("sites", "keys", "is_offered"),
    [
        (3, {}, True),
        (2, {}, False),
        (2, {"federation": {"masking": False}}, True),
        (1, {}, False),
        (3, {"evaluation": {"leave_one_site_out": True}}, False),
    ],
)
def test_going_on_without_a_site_is_offered_where_it_works(tmp_path, sites, keys, is_offered):
    policy = {"require_masking": "federation" not in keys}
    world = World(tmp_path, dict(list(cohorts.SITES.items())[:sites]), policy)
    run = world.begin(cohorts.quick(**keys)).run
    offered = standing.of(run, {"north": Hold(code="paused", message="")}).can_go_without
    assert offered == ["north"] * is_offered
    if is_offered:
        world.command(commands.drop(run, "north"))
        assert world.advance().status == "finished"
