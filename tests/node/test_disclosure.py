"""What a site's terms and reports give away about small groups of patients: nothing exact."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefed.simulation.in_process import federate
from rarefed_node.gate import disclosure, pools
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import Trainer
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared import coverage
from rarefed_shared.coverage import HIDES, HIDES_NOBODY, PUBLISHES, Census, Cover
from rarefed_shared.errors import InputError
from rarefed_shared.model.file import Model
from rarefed_shared.steps.census import PRIME
from rarefed_shared.steps.exact import PoolCounts
from tests.support import cohorts, figures
from tests.support.world import World


def moments(values, min_cell):
    site = SiteData("", cohorts.study(), cohorts.cohort(cohorts.frame(1)), Trainer())
    return disclosure.number_moments(site, values, np.arange(len(values)), min_cell)


def test_moments_do_not_carry_a_few_patients_values():
    few_seen = np.r_[[777.0] * 4, [np.nan] * 96]
    assert moments(few_seen, 5) == (0, 0, 0)
    few_differ = np.r_[777.0, np.zeros(97), 888.0, np.nan]
    assert moments(few_differ, 5) == (0, 0, 0)
    assert moments(few_differ, 1) == pytest.approx((99, 1665 / 99, np.nanvar(few_differ)))


def test_rounding_has_no_bias():
    true = np.array([30, 3, 9, 1, 0])
    counts = np.array([disclosure.rounded(true, "abcde", str(n), 5) for n in range(10_000)])
    assert counts.mean(axis=0) == pytest.approx(true, abs=0.1) and not (counts % 5).any()


def test_a_small_count_is_rounded_the_same_way_in_every_study(tmp_path):
    rows = cohorts.frame(100).assign(smoker=[1] * 2 + [0] * 98)
    world, shares = World(tmp_path, frames={"a": rows}), set()
    for others in (
        ["age"],
        ["chol"],
        ["sex"],
        ["age", "sex"],
        ["chol", "sex"],
        ["age", "chol"],
        [],
    ):
        features = {name: cohorts.FEATURES[name] for name in ("smoker", *others)}
        shares.add(
            world.begin(cohorts.quick({"rounds": 1}, features=features)).advance().baseline[0].mean
        )
    assert len(shares) == 1


def test_the_baseline_table_counts_no_patient_under_another_value():
    """Three smokers in forty at each site were once counted with those who do not smoke."""
    frames = {f"s{n}": cohorts.frame(40, n).assign(smoker=[1] * 3 + [0] * 37) for n in range(30)}
    sites = {name: cohorts.cohort(rows) for name, rows in frames.items()}
    run, _ = federate(cohorts.quick(test_fraction=0), sites, min_cell=5)
    smoker = run.baseline[2]
    assert abs(smoker.mean - 3 / 40) < 2.5 * smoker.rounding_error < 0.03
    assert run.baseline[0].mean == pytest.approx(np.mean([rows.age for rows in frames.values()]))


@given(st.lists(st.sampled_from([1.5, 2.25, 70.125, 903.0, 5555.5]), min_size=1, max_size=14))
def test_a_column_is_called_constant_only_at_a_value_that_many_patients_share(values):
    rows, mean, variance = moments(np.array(values), 5)
    assert not rows or variance or values.count(mean) >= 5


@given(st.lists(st.integers(0, 6), min_size=2, max_size=5), st.binary(min_size=8, max_size=8))
def test_a_probe_says_whether_a_pools_count_is_small(counts, secret):
    pool = tuple(f"s{n}" for n in range(len(counts)))
    census = Census(sites=pool, state="counted", min_cells=(5,), tables={"t": Cover(pool=pool)})
    terms = (
        pools.probes(PoolCounts({"t": np.array([[count, 50]])}), census, site, secret)["t"].values
        for site, count in zip(pool, counts, strict=True)
    )
    assert np.count_nonzero(sum(terms) % PRIME == 0) == (0 < sum(counts) < 5)


@pytest.mark.parametrize("counts", [(1, 1), (1, 3), (2, 1)])
def test_a_probe_looks_the_same_whatever_the_small_count(counts):
    census = Census(
        sites=("a", "b"), state="counted", min_cells=(5,), tables={"t": Cover(pool=("a", "b"))}
    )

    def total(secret):
        asked = (PoolCounts({"t": np.array([count])}) for count in counts)
        return sum(
            pools.probes(one, census, site, secret)["t"].values
            for one, site in zip(asked, "ab", strict=True)
        )

    totals = np.array([total(bytes([n // 256, n % 256])) for n in range(800)])
    assert (totals % PRIME == 0).mean(axis=0) == pytest.approx([0.25] * 4, abs=0.06)
    assert (totals % 2).mean() == pytest.approx(0.625, abs=0.04)  # a zero is the odd PRIME itself


def test_who_enters_a_pool():
    both = {"a": HIDES, "b": HIDES, "c": PUBLISHES}
    assert coverage.cover(both, masked=True).pool == ("a", "b")
    assert not coverage.cover(both, masked=False).pool
    assert not coverage.cover(both | {"b": PUBLISHES}, True).pool
    assert not coverage.cover(both | {"b": HIDES_NOBODY}, True).pool
    # b stays out of one coarser table. Then a, its partner in another, cannot enter either.
    coarser = [Cover(hiding=("b",)), Cover(hiding=("a", "b"), pool=("a", "b"))]
    assert coverage.cover(dict.fromkeys("abcd", HIDES), True, coarser).pool == ("c", "d")


def small_sites(folder, events, large=1):
    frames = {f"s{n}": figures.with_events(100, count, n) for n, count in enumerate(events)}
    frames |= {f"large{n}": cohorts.frame(400, 50 + n) for n in range(large)}
    return World(folder, policy=figures.DEFAULT_POLICY, frames=frames)


def folded(**changes):
    evaluation = {"folds": 3, "local_baseline": False} | changes.pop("evaluation", {})
    return cohorts.quick({"rounds": 1}, evaluation=evaluation, **changes)


@pytest.mark.parametrize(("events", "covered"), [([3], 2), ([1, 3], 2), ([2, 3], 4)])
def test_small_sites_enter_only_together_and_with_enough_patients(tmp_path, events, covered):
    run, _ = figures.finish(small_sites(tmp_path, events, large=2), folded())
    assert len(run.pooled.model.sites) == covered
    assert ("not-pooled" in {one.code for one in run.notices}) == (covered == 2)


def test_a_sum_is_not_opened_when_a_small_sites_partner_drops_out_of_it(tmp_path):
    world = small_sites(tmp_path, [3, 4], large=2).begin(folded(federation={"min_sites": 3}))
    world.advance(lambda machine: machine.brief.step.kind == "evaluate")
    world.phase(silent=["s1"])
    assert world.machine.task("s0")[0].masking.phase == masking.PHASE_CONFIRM
    for name in ("s0", "large0"):
        assert "hide one another" in world.ask(name).frame.refusal.reason
    run = world.advance(silent=["s1"])
    assert (run.status, run.pooled.model.sites) == ("finished", ["large0", "large1"])


def test_the_other_small_sites_stay_in_the_figures_when_one_is_lost(tmp_path):
    world = small_sites(tmp_path, [4] * 5, large=0)
    for phase in (8, 14, 22):
        run, _ = figures.finish(world, folded(federation={"min_sites": 4}), {"s2": phase})
        assert run.pooled.model.sites == ["s0", "s1", "s3", "s4"]


def test_a_model_without_one_small_site_is_not_calibrated_by_its_partners(tmp_path):
    """Its sum and the final model's would differ by that site's events."""
    world = small_sites(tmp_path, [3, 4, 4], large=2)
    world.begin(folded(evaluation={"leave_one_site_out": True}))
    world.advance(lambda machine: machine.brief.step.kind == "calibrate")
    brief, gate = world.machine.brief, world.responders["s1"]._worker._runs[world.run.id].gate
    rows = gate.answer(brief, world.checkpoint, b"").terms.counts
    assert [rows(f"rows {name}")[0] for name in ("final", "without large0", "without s0")] == [
        100,
        100,
        0,
    ]


def test_a_raised_min_cell_is_not_passed_over(tmp_path):
    world = small_sites(tmp_path, [8], large=1).begin(folded())
    world.advance(lambda machine: machine.brief.step.kind == "calibrate")
    cohorts.write_site(tmp_path / "s0", figures.with_events(100, 8), {"min_cell": 10})
    assert "min_cell has been raised" in world.advance().error


def test_sites_too_small_to_calibrate_together_predict_only_at_their_nodes(tmp_path):
    run, published = figures.finish(world := small_sites(tmp_path, [1, 2], large=0), folded())
    assert published == 0 and "no-calibration" in {one.code for one in run.notices}
    with pytest.raises(InputError, match="predict at a node"):
        world.commits[-1].model.fit(None)
    own = Model.load(world.states["s1"].models.file(run.id))
    risks = own.predict(cohorts.cohort(figures.with_events(100, 2, 1)).columns, "s1")[0][1]
    assert risks.mean() == pytest.approx(0.02, abs=0.01)


def test_a_site_with_few_events_keeps_its_prevalence_to_itself():
    rows = cohorts.frame(100, 9).assign(outcome=(np.arange(100) < 3).astype(int))
    sites = cohorts.cohorts() | {"small": cohorts.cohort(rows)}
    run, model = federate(cohorts.quick(), sites, min_cell=5)
    assert run.sites["small"].class_counts is run.sites["small"].threshold is None
    assert model.card.sites["small"].calibration is None
    assert model.card.sites["north"].calibration is not None
