"""One conformance suite for every way of handling imbalance, every strategy and both engines."""

from typing import get_args

import numpy as np
import pytest
from scipy import stats

from rarefed.simulation.in_process import federate
from rarefed_node.site_file import SiteFile
from rarefed_node.training import batches
from rarefed_node.training.batches import METHODS, Block
from rarefed_node.training.fused import FusedEngine
from rarefed_node.training.reference import TorchEngine, module
from rarefed_node.training.trainer import StoppedError, Trainer
from rarefed_shared.balanced_mixup import Pool
from rarefed_shared.columns import Feature
from rarefed_shared.errors import InputError
from rarefed_shared.model import slots
from rarefed_shared.model.inputs import encode, unscaled
from rarefed_shared.model.network import Network
from rarefed_shared.training import Imbalance, Settings, Strategy
from tests.support import cohorts

COUNTS = [160, 30, 10]
LABELS = np.repeat([0, 1, 2], COUNTS)
POOL = Pool(np.arange(200), LABELS, 3)
every_method = pytest.mark.parametrize("imbalance", get_args(Imbalance))


def draw(imbalance, inputs, pool=POOL, steps=2000, most=10**6, **settings):
    settings = Settings(imbalance=imbalance, **{"batch_size": 25} | settings)
    drawn = batches.blocks(inputs, pool, settings, steps, np.random.default_rng(0), most)
    return [np.concatenate(part) for part in zip(*drawn, strict=True)][:2]


def mix(imbalance, alpha=0.3):
    return METHODS[imbalance](POOL, np.arange(60_000) % 200, np.random.default_rng(0), alpha)


def shares(rows):
    return np.bincount(LABELS[rows]) / len(rows)


def test_balanced_mixup_has_the_papers_distributions():
    drawn = mix("balanced-mixup")
    assert shares(drawn.first) == pytest.approx([0.8, 0.15, 0.05])
    assert shares(drawn.second) == pytest.approx([1 / 3] * 3, abs=0.01)
    assert stats.chisquare(np.bincount(drawn.second)[190:]).pvalue > 0.001
    assert stats.kstest(drawn.share, stats.beta(0.3, 1).cdf).statistic < 0.012


def test_the_other_direction_gives_lambda_to_the_balanced_row():
    drawn = mix("balanced-mixup-galdran")
    assert shares(drawn.first) == pytest.approx([1 / 3] * 3, abs=0.01)
    assert drawn.share.mean() == pytest.approx(0.3 / 1.3, abs=0.01)


def test_mixup_pairs_two_different_rows_with_a_symmetric_beta():
    drawn = mix("mixup")
    assert (drawn.first != drawn.second).all()
    assert shares(drawn.second) == pytest.approx([0.8, 0.15, 0.05], abs=0.01)
    assert stats.kstest(drawn.share, stats.beta(0.3, 0.3).cdf).statistic < 0.012


def test_remix_gives_the_label_to_a_much_rarer_row_that_is_nearer():
    drawn = mix("remix")
    favoured = (LABELS[drawn.first] == 0) & (LABELS[drawn.second] == 2) & (drawn.share < 0.5)
    assert favoured.any() and (drawn.second_weight[favoured] == 1).all()
    alike = LABELS[drawn.first] == LABELS[drawn.second]
    np.testing.assert_array_equal(drawn.first_weight[alike], drawn.share[alike])


@pytest.mark.parametrize(
    ("imbalance", "rarest"),
    [
        ("none", 0.05),
        ("mixup", 0.05),
        ("oversampling", 1 / 3),
        ("class-weights", 1 / 3),
        ("balanced-mixup", (0.1 * 0.05 + 1 / 3) / 1.1),  # E[λ] is α / (α + 1)
        ("balanced-mixup-galdran", (0.05 + 0.1 / 3) / 1.1),
    ],
)
def test_the_rarest_class_gets_its_expected_weight(imbalance, rarest):
    x, targets = draw(imbalance, np.eye(3, dtype=np.float32)[LABELS])
    assert targets[..., 2].mean() == pytest.approx(rarest, abs=0.007)
    if imbalance != "class-weights":  # equation (1) mixes rows and labels alike
        np.testing.assert_allclose(x, targets, atol=1e-6)


@pytest.mark.parametrize("most", [1, 3, 100])
def test_an_epoch_sees_every_row_once_whatever_the_block_size(most):
    x, _ = draw("none", np.arange(200, dtype=np.float32)[:, None], steps=20, most=most)
    first, second, half = np.split(x.ravel(), [200, 400])
    assert sorted(first) == sorted(second) == list(range(200))
    assert len(set(half)) == 100


@every_method
@pytest.mark.parametrize("rows", [np.arange(0, 200, 2), np.arange(5), np.array([199])])
def test_batches_are_mixtures_of_the_pools_rows_alone(imbalance, rows):
    x, targets = draw(imbalance, np.eye(200, dtype=np.float32), Pool(rows, LABELS, 3), steps=40)
    assert (x.shape, targets.shape) == ((40, 25, 200), (40, 25, 3))
    np.testing.assert_allclose(x[..., rows].sum(axis=2), 1, atol=1e-6)
    assert x.min() >= 0 and targets.min() >= 0
    assert set(np.flatnonzero(targets.sum(axis=(0, 1)))) == set(LABELS[rows])


def both_engines(widths, imbalance="balanced-mixup", **settings):
    network, random = Network(widths), np.random.default_rng(1)
    pool = Pool(np.arange(200), LABELS % widths[-1], widths[-1])
    inputs = random.standard_normal((200, widths[0]), np.float32)
    x, targets = draw(imbalance, inputs, pool, steps=12, **settings)
    start = random.normal(0, 0.2, network.size).astype(np.float32)
    settings = Settings(learning_rate=0.003, **{"batch_size": 25} | settings)
    engines = FusedEngine(network, start, settings), TorchEngine(network, start, settings, "cpu")
    losses = [
        one.run(Block(x[:5], targets[:5])) + one.run(Block(x[5:], targets[5:])) for one in engines
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    np.testing.assert_allclose(engines[0].weights(), engines[1].weights(), atol=3e-5)
    assert np.abs(engines[0].weights() - start).max() > 0.01


@every_method
@pytest.mark.parametrize("widths", [(10, 128, 128, 2), (5, 2), (7, 33, 3), (3, 9, 1, 20, 5, 3)])
def test_the_fused_engine_follows_the_torch_engine(imbalance, widths):
    both_engines(widths, imbalance)


@pytest.mark.parametrize(
    "settings",
    [
        {"weight_decay": 3},
        {"sparsity": 0.5},
        {"strategy": "fedprox", "proximal_mu": 2},
        {"batch_size": 1},
        {"batch_size": 7},
        {"batch_size": 300},
    ],
    ids=str,
)
@pytest.mark.parametrize("widths", [(6, 2), (19, 70, 16, 3), (100, 200, 17)], ids=str)
def test_the_engines_agree_under_each_setting(widths, settings):
    both_engines(widths, **settings)


def test_prediction_is_the_torch_modules_forward_pass():
    import torch

    network = Network((6, 16, 8, 3))
    x, weights = np.random.default_rng(0).standard_normal((9000, 6), np.float32), network.initial(0)
    expected = module(network, weights)(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(network.raw(weights, x).T, expected, atol=1e-5)


@every_method
@pytest.mark.parametrize("strategy", get_args(Strategy))
def test_every_method_learns_under_every_strategy(imbalance, strategy):
    settings = {"imbalance": imbalance, "strategy": strategy, "rounds": 12, "server_rate": 0.05}
    run, _ = federate(cohorts.quick(settings), cohorts.cohorts({"a": 900, "b": 600}))
    assert run.within_site_auroc > 0.76
    assert 0.85 < run.pooled.model.metrics.observed_expected < 1.15


def test_a_site_file_picks_the_torch_engine_or_says_why_not():
    network, inputs = Network((4, 8, 3)), np.random.default_rng(0).random((200, 4), np.float32)
    job = (network, network.initial(0), Settings(local_steps=20))
    other = Trainer.for_site(SiteFile(source="x", engine="torch"))
    assert isinstance(other.start_engine(*job), TorchEngine)
    ours, theirs = (trainer.train(*job, inputs, POOL, 0)[0] for trainer in (Trainer(), other))
    np.testing.assert_allclose(ours, theirs, atol=3e-5)
    with pytest.raises(InputError, match="cuda:99 cannot be used"):
        Trainer.for_site(SiteFile(source="x", device="cuda:99")).warm_up()


def test_training_that_diverges_or_is_stopped_returns_no_weights():
    network, trainer = Network((2, 4, 3)), Trainer()
    job = (network, network.initial(0), Settings(local_steps=3))
    with pytest.raises(InputError, match="diverged"):
        trainer.train(*job, np.full((200, 2), np.nan, np.float32), POOL, 0)
    trainer.stop.set()
    with pytest.raises(StoppedError):
        trainer.train(*job, np.zeros((200, 2), np.float32), POOL, 0)


def test_a_node_trains_with_torch_and_keeps_a_runs_engine(stack, monkeypatch):
    started = []
    monkeypatch.setattr(TorchEngine, "weights", spying(TorchEngine.weights, started))
    stack.aggregator()
    stack.node("north", cohorts.frame(300), engine="torch")
    run = stack.finish(cohorts.quick())
    fused, _ = federate(cohorts.quick(), cohorts.cohorts({"north": 300}), 5)
    assert run.within_site_auroc == pytest.approx(fused.within_site_auroc, abs=0.005)
    cohorts.write_site(stack.folder / "north", cohorts.frame(300))
    stack.stop("north")
    stack.node("north")
    started.clear()
    assert stack.client.wait(stack.client.extend(run.id, 2).id).round == 5 and len(started) == 2


def spying(method, calls):
    return lambda *arguments: calls.append(1) or method(*arguments)


@every_method
@pytest.mark.parametrize("hidden", [(), (16,)])
@pytest.mark.parametrize("is_scaled", [True, False])
def test_slots_train_as_dense_rows_do_on_the_torch_engine(imbalance, hidden, is_scaled):
    random = np.random.default_rng(0)
    features = {n: Feature(type="category", values=list(map(str, range(60)))) for n in "ab"}
    features["c"] = Feature(type="number")
    columns = {name: random.integers(60, size=200).astype(np.float32) for name in features}
    columns["a"][::7] = np.nan
    fit = {"fill": 0.02, "offset": 0.01, "spread": 0.05} if is_scaled else {}
    scaling = tuple(
        one.model_copy(update=fit if one.level is not None else {"spread": 60})
        for one in unscaled(features)
    )
    sparse = slots.of(columns, scaling, dense := encode(columns, scaling))
    assert sparse.values.shape == (200, 4)
    network = Network((121, *hidden, 3))
    settings = Settings(imbalance=imbalance, local_steps=10, sparsity=0.1, learning_rate=0.003)
    (ours, loss), (theirs, expected) = (
        Trainer(engine=engine).train(network, network.initial(0), settings, rows, POOL, 1)
        for engine, rows in (("fused", sparse), ("torch", dense))
    )
    assert loss == pytest.approx(expected, rel=1e-4)
    assert np.quantile(np.abs(ours - theirs), 0.99) < 1e-5
    np.testing.assert_allclose(
        network.raw_of_slots(ours, sparse, POOL.rows), network.raw(ours, dense), atol=1e-5
    )
