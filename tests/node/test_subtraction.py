"""The difference of two runs gives no patient away, and no honest rerun is refused."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from rarefed.simulation.in_process import federate
from rarefed_node.control import overlap
from tests.support import cohorts, exports, figures
from tests.support.exports import AGE, CHOL, Hospital, ranged

by_either = pytest.mark.parametrize("site", [{}, {"patient_id": "mrn"}], ids=["values", "patients"])


@pytest.fixture(params=[True, False], ids=["guarded", "unguarded"])
def guarded(request, monkeypatch):
    """Each test also shows the leak, on nodes that hold nothing back."""
    if not request.param:
        monkeypatch.setattr(overlap, "guarded", lambda cohort, *_: (cohort, overlap.Changes()))
    return request.param


@by_either
@pytest.mark.parametrize("change", ["filled in", "added"])
def test_one_new_value_among_many_other_changes(tmp_path, site, guarded, change):
    hospital, rows = Hospital(tmp_path, site), cohorts.frame(300)
    _, before = hospital.run(rows)
    if change == "added":
        rows = pd.concat([rows, cohorts.frame(200, 9).assign(chol=np.nan)], ignore_index=True)
    else:
        rows.loc[:59, "age"] += 1
    rows.loc[rows.index[rows.chol.isna()][-1], "chol"] = 333.25
    _, after = hospital.run(rows)
    assert (after - before)[CHOL] == pytest.approx((0, 0) if guarded else (1, 333.25), abs=1e-3)
    assert abs(after - before)[AGE, 1] > 59  # the many changes are used


@by_either
def test_narrowing_two_ranges_gives_the_same_result_whether_or_not_anyone_is_between(
    tmp_path, site, guarded
):
    hospital, rows = Hospital(tmp_path, site), cohorts.frame(300)
    rows.loc[0, "age"] = 103
    rows.loc[1:40, "chol"] = 340 + np.arange(40)
    rows.loc[41:50, "age"] = np.nan
    hospital.run(rows)
    (above, high), (below, low) = (
        hospital.run(rows, **ranged(age=[18, n], chol=[0, 339])) for n in (104, 102)
    )
    assert (high - low)[AGE] == pytest.approx((0, 0) if guarded else (1, 103), abs=1e-3)
    if guarded:
        assert (above.model_sha256, above.warnings) == (below.model_sha256, below.warnings)
        assert '"values_as_before": {"age": 1}' in hospital.held_back()[0]


def test_a_wild_value_is_not_in_the_moments_with_a_range_or_without(tmp_path):
    hospital, rows = Hospital(tmp_path, {}), cohorts.frame(300)
    rows.loc[0, "chol"] = 987654
    (_, without), (_, within) = hospital.run(rows), hospital.run(rows, **ranged(chol=[0, 1e6]))
    np.testing.assert_array_equal(without, within)


@by_either
def test_moving_a_rare_code_to_another_class(tmp_path, site, guarded):
    hospital, rows = Hospital(tmp_path, site), cohorts.frame(300)
    rows.loc[0, "outcome"] = 2
    targets = ({"well": [0, 2], "ill": [1]}, {"well": [0], "ill": [1, 2]})
    first, second = (
        hospital.run(rows, target={"column": "outcome", "classes": one})[0].sites["a"]
        for one in targets
    )
    assert second.class_counts["ill"] - first.class_counts["ill"] == (not guarded)
    assert second.rows == 300


@by_either
def test_a_corrected_value_is_hidden_among_others_and_the_same_way_each_time(tmp_path, site):
    hospital, rows = Hospital(tmp_path, site), cohorts.frame(300)
    _, before = hospital.run(rows)
    rows.loc[rows.chol.first_valid_index(), "chol"] = 333.25
    (first, after), (again, _) = (
        hospital.run(rows),
        hospital.run(rows.sample(frac=1, random_state=0)),
    )
    assert (before - after)[CHOL, 0] >= 5 and first.model_sha256 == again.model_sha256


def test_one_patient_with_many_rows_is_a_few(tmp_path):
    hospital, rows = Hospital(tmp_path, {"patient_id": "mrn"}), cohorts.frame(300)
    first, _ = hospital.run(rows)
    second, _ = hospital.run(pd.concat([rows, cohorts.frame(8, 9).assign(mrn="X", outcome=1)]))
    assert second.model_sha256 == first.model_sha256


@by_either
def test_holding_back_a_few_events_does_not_skew_a_small_sites_prevalence(tmp_path, site):
    hospital, rows = Hospital(tmp_path, site), figures.with_events(200, 6)
    hospital.run(rows)
    run, _ = hospital.run(rows := pd.concat([rows, figures.with_events(100, 3, 1)]))
    assert run.sites["a"].class_counts == {"well": 194, "ill": 6}
    run, _ = hospital.run(pd.concat([rows, figures.with_events(100, 3, 2)]))
    assert run.sites["a"].class_counts == {"well": 388, "ill": 12} and not hospital.held_back()


def test_the_same_seed_on_nearly_the_same_rows_draws_other_batches():
    """Otherwise the first updates of two runs would differ by the changed patients alone."""
    rows, study = cohorts.frame(300), cohorts.quick({"rounds": 1, "hidden": []})
    changed = rows.assign(chol=rows.chol + 1e-3 * (rows.index < 5))
    one, other = (
        federate(study, {"a": cohorts.cohort(r, True)}, 5)[1].weights for r in (rows, changed)
    )
    assert np.abs(one - other).max() > 0.01


def test_other_seeds_and_splits_send_the_same_moments(tmp_path):
    hospital, rows = Hospital(tmp_path, {}), cohorts.frame(20)
    sums = [hospital.run(rows, seed=n, test_fraction=0.2 + n / 20)[1] for n in range(3)]
    assert np.ptp(sums, axis=0).max() < 1e-9 and not hospital.held_back()


@pytest.mark.parametrize("seed", range(2))
def test_planted_patients_show_in_no_difference(tmp_path, seed, guarded):
    """The system tests draw many more."""
    with nullcontext() if guarded else pytest.raises(AssertionError):
        exports.check_planted(tmp_path, seed)
