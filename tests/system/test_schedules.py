import pytest

from tests.support import cohorts, private
from tests.support.figures import DEFAULT_POLICY
from tests.support.world import World


@pytest.mark.parametrize("masking", [False, True])
def test_500_schedules_of_loss_delay_repeats_and_restarts(tmp_path, masking):
    world = World(tmp_path)
    study = cohorts.quick({"rounds": 2, "calibrate": False}, federation={"masking": masking})
    undisturbed = world.begin(study).advance()
    for seed in range(250 * masking, 250 + 250 * masking):
        run = world.begin(study).endure(seed)
        assert (run.model_sha256, run.results) == (undisturbed.model_sha256, undisturbed.results), (
            seed
        )


def test_private_runs_under_such_schedules_spend_their_epsilon_once(tmp_path):
    world = World(tmp_path, private.SIZES, DEFAULT_POLICY)
    for seed, goal in enumerate([*private.GOALS] * 4):
        run = world.begin(private.study(**private.GOALS[goal])).endure(seed)
        assert run.status == "finished", run.error
        assert {one.budget.standing().spent for one in world.states.values()} == {3 * (seed + 1)}
