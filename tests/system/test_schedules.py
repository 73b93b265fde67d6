import pytest

from tests.support import cohorts
from tests.support.world import World


@pytest.mark.parametrize("masking", [False, True])
def test_500_schedules_of_loss_delay_repeats_and_restarts(tmp_path, masking):
    world = World(tmp_path)
    study = cohorts.quick({"rounds": 2, "calibrate": False}, federation={"masking": masking})
    undisturbed = world.begin(study).advance()
    for seed in range(500):
        run = world.begin(study).endure(seed)
        assert (run.model_sha256, run.results) == (undisturbed.model_sha256, undisturbed.results), (
            seed
        )
