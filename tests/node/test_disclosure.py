"""What a site's terms and reports give away about small groups of patients: nothing exact."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefed.simulation.in_process import federate
from rarefed_node.gate import disclosure
from rarefed_node.gate.risks import by_level, whole
from rarefed_shared.outcomes import Classes
from rarefed_shared.training import Threshold
from tests.support import cohorts

OUTCOME = Classes(("well", "ill"))


@given(st.lists(st.integers(0, 12), min_size=2, max_size=5))
def test_blurring_keeps_the_total_and_leaves_large_counts_alone(counts):
    blurred = disclosure.blur(np.array(counts), 5)
    assert blurred.sum() == sum(counts) and blurred.min() >= 0
    assert (blurred.tolist() == counts) or disclosure.small(counts, 5)


@pytest.mark.parametrize("total", range(5, 41))
def test_no_blurred_count_points_to_a_single_true_one(total):
    """The origins of what is shown are all splits with a small count, on either side."""
    origins = {}
    for events in range(1, total):
        if disclosure.small(counts := np.array([total - events, events]), 5):
            origins.setdefault(tuple(disclosure.blur(counts, 5)), []).append(events)
    assert origins and min(map(len, origins.values())) >= 4


@given(st.lists(st.floats(-15, 15), min_size=5, max_size=200))
def test_a_merged_histogram_has_no_small_bin(values):
    counts = disclosure.merged_histogram(np.array(values), len(values), 5)
    assert counts.sum() == len(values) and not disclosure.small(counts, 5)


def test_moments_do_not_carry_a_few_patients_values():
    few_seen = np.r_[[777.0] * 4, [np.nan] * 96]
    assert disclosure.number_moments(few_seen, 5) == (0, 0, 0)
    few_differ = np.r_[777.0, np.zeros(97), 888.0, np.nan]
    assert disclosure.number_moments(few_differ, 5) == (100, 0, 0)
    assert disclosure.number_moments(few_differ, 1) == pytest.approx(
        (99, 1665 / 99, np.nanvar(few_differ))
    )
    codes = np.repeat([0, 1, 2, np.nan], [30, 3, 9, 1])
    assert disclosure.level_counts(codes, 3, 5).tolist() == [34, 0, 9]


@given(st.lists(st.sampled_from([1.5, 2.25, 70.125, 903.0, 5555.5]), min_size=1, max_size=14))
def test_a_column_is_called_constant_only_at_a_value_that_many_patients_share(values):
    rows, mean, variance = disclosure.number_moments(np.array(values), 5)
    assert not rows or variance or values.count(mean) >= 5


def risks(events, rows=60):
    scores = np.stack([np.zeros(rows), np.random.default_rng(0).normal(0, 1, rows)])
    truth = (np.arange(rows) < events).astype(np.intp)
    plain = OUTCOME.uncalibrated(Threshold())
    return OUTCOME.summarise(truth, OUTCOME.risks(scores, plain), plain)


def test_one_to_four_events_all_read_the_same():
    for events in range(1, 5):
        found = whole(risks(events), 5)
        assert found.counts.sum(axis=2).tolist() == [[58, 2]]
        assert found.group.class_counts is None and not found.group.curves
        assert set(found.group.metrics.reason_codes.values()) == {"withheld"}
        assert found.group.metrics.auroc is found.group.metrics.loss is None


def test_a_small_confusion_cell_withholds_only_the_figures_it_follows_from():
    found = whole(risks(8), 5)
    assert found.group.metrics.auroc is not None
    assert found.group.metrics.sensitivity is found.group.metrics.accuracy is None
    assert found.flagged[0, 1] in (0, 8)


def test_a_small_subgroup_cannot_be_had_by_subtraction():
    everyone = risks(30, 120)
    left_over = set()
    for few in range(1, 5):
        sex = np.where((np.arange(120) < few) | (np.arange(120) >= 90), 0.0, 1.0)
        female, male = by_level(everyone, sex, 2, 5)
        assert female.group.class_counts is male.group.class_counts is None
        left_over.add(30 - male.counts[0, 1].sum())
    assert len(left_over) == 1


def test_a_small_site_counts_in_the_pool_but_totals_do_not_reveal_it():
    left_over = set()
    for events in (7, 13, 19):  # 1, 3 and 4 of them are test rows
        sites = cohorts.cohorts({"a": 600, "b": 500})
        rows = cohorts.frame(100, 9).assign(outcome=(np.arange(100) < events).astype(int))
        run, _ = federate(cohorts.quick(), sites | {"small": cohorts.cohort(rows)}, min_cell=5)
        assert run.sites["small"].metrics.reason_codes["auroc"] == "withheld"
        assert run.pooled.model.rows == 240 and run.pooled.model.approximate
        published = sum(run.sites[name].performance.model.class_counts["ill"] for name in sites)
        left_over.add(run.pooled.model.class_counts["ill"] - published)
    assert len(left_over) == 1


def test_a_site_with_few_events_keeps_its_prevalence_to_itself():
    rows = cohorts.frame(100, 9).assign(outcome=(np.arange(100) < 3).astype(int))
    sites = cohorts.cohorts() | {"small": cohorts.cohort(rows)}
    run, model = federate(cohorts.quick(), sites, min_cell=5)
    assert run.sites["small"].class_counts is run.sites["small"].threshold is None
    assert model.card.sites["small"].calibration is None
    assert model.card.sites["north"].calibration is not None
