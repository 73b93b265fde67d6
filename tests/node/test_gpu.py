"""The torch engine on a GPU, where there is one."""

import numpy as np
import pytest
import torch

from rarefed.simulation import in_process
from rarefed_node.training.trainer import Trainer
from rarefed_shared.balanced_mixup import Pool
from rarefed_shared.model.network import Network
from rarefed_shared.training import Settings
from tests.support import cohorts

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("widths", [(10, 2), (10, 128, 128, 2), (500, 1024, 1024, 3)])
def test_it_trains_as_the_fused_engine_does_and_repeats_itself(widths):
    network, random = Network(widths), np.random.default_rng(0)
    rows = random.standard_normal((500, widths[0]), np.float32)
    pool = Pool(np.arange(500), random.integers(widths[-1], size=500), widths[-1])
    settings = Settings(local_steps=10, learning_rate=0.001, sparsity=0.1)
    (fused, loss), (first, on_gpu), (again, _) = (
        trainer.train(network, network.initial(0), settings, rows, pool, 1)
        for trainer in (Trainer(), Trainer("cuda", "torch"), Trainer("cuda", "torch"))
    )
    assert on_gpu == pytest.approx(loss, rel=1e-3)
    assert np.quantile(np.abs(first - fused), 0.99) < 1e-4
    np.testing.assert_array_equal(first, again)


def test_a_default_run_gives_the_figures_that_it_does_on_a_processor(monkeypatch):
    study = cohorts.study(training={"rounds": 4, "local_steps": 16})
    expected, _ = in_process.federate(study, cohorts.cohorts(), 5)
    monkeypatch.setattr(in_process, "Trainer", lambda: Trainer("cuda", "torch"))
    run, _ = in_process.federate(study, cohorts.cohorts(), 5)
    assert run.within_site_auroc == pytest.approx(expected.within_site_auroc, abs=0.005)
