import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefed_node.control.check import check, plan_for
from rarefed_node.data import outliers
from rarefed_node.site_file import SiteFile
from rarefed_shared.columns import Feature
from rarefed_shared.service import logs
from tests.support import cohorts

NUMBER = Feature(type="number")


@given(st.sampled_from([20, 300, 20_000]), st.integers(0, 99), st.sampled_from([999, -999, 1e8]))
def test_a_wild_value_is_found_in_a_column_of_any_size(size, seed, value):
    random = np.random.default_rng(seed)
    ages = random.uniform(30, 90, size).round()
    ages[::7] = np.nan
    assert not len(outliers.wild(NUMBER, ages))
    ages[place := random.integers(size)] = value
    assert outliers.wild(NUMBER, ages).tolist() == [place]


@pytest.mark.parametrize("zeros", [0, 0.97])
def test_a_long_tail_is_not_wild(zeros):
    random = np.random.default_rng(0)
    columns = random.lognormal(0, 1, (200, 300)) * (random.random((200, 300)) >= zeros)
    assert sum(len(outliers.wild(NUMBER, column)) for column in columns) <= 4


def test_the_cell_is_named_at_the_site_and_stays_a_value(stack, capfd):
    logs.configure()
    rows = cohorts.frame(300)
    rows.loc[7, "chol"] = 99999999
    stack.aggregator()
    stack.node("north", rows)
    run = stack.finish(cohorts.quick())
    logged = "".join(capfd.readouterr())
    assert "far from all others" in logged and "(row 9)" in logged and "99999999" not in logged
    assert not run.warnings and run.baseline[1].mean == pytest.approx(220, abs=10)
    found = check(SiteFile(source=stack.folder / "north/rows.csv"), plan_for(cohorts.study()))
    assert found.ok and "(row 9), such as '99999999.0'" in found.warnings[0]
    assert found.columns[1].gaps == rows.chol.isna().sum()
