"""Which patients train, and which test."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from rarefed_node.data.cohort import Cohort
from rarefed_node.data.split import split
from rarefed_node.site_file import SiteFile
from tests.support import cohorts


@given(st.integers(0, 2**63 - 1), st.integers(1, 150), st.sampled_from([0, 0.2, 0.5, 0.9]))
def test_the_split_is_stratified_and_ignores_the_order_of_rows(seed, size, fraction):
    rows = cohorts.frame(size, size)
    rows = pd.concat([rows, rows[: size // 3]], ignore_index=True)  # some rows are there twice
    shuffled = rows.sample(frac=1, random_state=1)
    ours, theirs = (
        split(cohorts.cohort(one), cohorts.study(test_fraction=fraction, seed=seed))
        for one in (rows, shuffled)
    )
    assert sorted([*ours.training, *ours.test]) == list(range(len(rows)))
    values = [one.drop(columns="mrn").to_numpy(str) for one in (rows, shuffled)]
    np.testing.assert_array_equal(values[0][ours.training], values[1][theirs.training])
    for label, count in rows.outcome.value_counts().items():
        held_out = (rows.outcome.iloc[ours.test] == label).sum()
        assert abs(held_out - fraction * count) < 1.5 and held_out < count


def test_a_patient_stays_on_one_side_and_in_one_fold(tmp_path):
    rows = cohorts.frame(400).assign(mrn=[f"p{n % 90}" for n in range(400)])
    rows.assign(mrn=rows.mrn.where(rows.index % 2 == 0, rows.mrn.str.upper())).to_csv(
        tmp_path / "x.csv"
    )
    cohort = Cohort.load(SiteFile(source=tmp_path / "x.csv", patient_id="MRN"), cohorts.study())
    found = split(cohort, cohorts.study(test_fraction=0.2))
    assert not set(rows.mrn[found.training]) & set(rows.mrn[found.test])
    assert rows.mrn[found.test].nunique() == 18
    assert pd.Series(found.folds).groupby(rows.mrn[found.training].values).nunique().max() == 1
    assert set(split(cohort, cohorts.study(seed=1, test_fraction=0.2)).test) != set(found.test)


def test_copies_of_one_row_fall_on_both_sides():
    rows = cohorts.frame(200).assign(age=50, chol=200, sex="male")
    test = split(cohorts.cohort(rows), cohorts.quick()).test
    assert rows.iloc[test].groupby(["smoker", "outcome"]).ngroups == 4


@given(st.integers(0, 2**63 - 1), st.integers(1, 150), st.integers(3, 10))
def test_folds_take_every_row_and_share_out_each_class(seed, size, folds):
    rows = cohorts.frame(size, size)
    found = split(cohorts.cohort(rows), cohorts.study(seed=seed, evaluation={"folds": folds}))
    assert sorted(found.training) == list(range(size))
    for label in (0, 1):
        counts = np.bincount(
            found.folds[rows.outcome.values[found.training] == label], minlength=folds
        )
        assert np.ptp(counts) <= 1


def test_sites_with_one_event_do_not_all_put_it_in_one_fold():
    sites = [cohorts.frame(30, n).assign(outcome=[1] + [0] * 29) for n in range(30)]
    splits = (split(cohorts.cohort(rows), cohorts.study()) for rows in sites)
    assert {one.folds[one.training == 0][0] for one in splits} == {0, 1, 2, 3, 4}
