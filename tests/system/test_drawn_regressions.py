"""Regressions and censored outcomes at small sites with few events, under the default policy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from rarefed_aggregator.run import results
from tests.support import cohorts, studies

FEATURES = {name: cohorts.FEATURES[name] for name in ("age", "chol", "smoker")}
KINDS = ("shared", "by site", "cox", "cox", "firth", "default")


def drawn(random):
    tables, rarity = {}, random.choice([0.1, 0.3, 1])
    for site in range(random.integers(2, 13)):
        rows = cohorts.timed(cohorts.frame(int(np.exp(random.uniform(3.4, 5.5))), site))
        rows.loc[
            (rows.status == 1) & (random.random(len(rows)) > rarity), ["status", "outcome"]
        ] = 0
        tables[f"s{site}"] = rows
    return tables


def reference(rows, kind):
    if kind == "cox":
        terms, is_event = rows[list(FEATURES)], rows.status == 1
        return sm.PHReg(rows.days, terms, is_event, strata=rows.site, ties="efron").fit()
    if kind == "by site":
        rows = rows[rows.groupby("site").outcome.transform("any")]
    constants = pd.get_dummies(rows.site) if kind == "by site" else np.ones(len(rows))
    return sm.Logit(
        rows.outcome.to_numpy(), np.column_stack([constants, rows[list(FEATURES)]])
    ).fit(disp=False)


@pytest.mark.parametrize("seed", range(12))
def test_a_fit_is_exact_or_is_refused_for_its_cause(tmp_path, seed):
    tables, kind = drawn(np.random.default_rng(seed)), KINDS[seed % len(KINDS)]
    keys = {"features": FEATURES, "recipe": "default" if kind == "default" else "regression"}
    if kind in ("cox", "default"):
        keys["target"] = cohorts.TIMED
    elif kind != "shared":
        keys["training"] = {"site_intercepts": True, "firth": kind == "firth"}
    run = studies.world(tmp_path, tables).begin(cohorts.study(**keys)).advance()
    rows = studies.together(tables).dropna()
    if run.status != "finished":
        assert run.error_code in ("not-estimable", "separation", "empty-class"), run.error
        assert rows.outcome.sum() < 12 and "settle" not in run.error, run.error
        return
    run = results.view(run, {})
    if kind in ("shared", "by site", "cox"):
        exact = reference(rows[rows.site.isin(run.regression.sites)], kind)
        for one, estimate, se in zip(
            run.coefficients[-3:], exact.params[-3:], exact.bse[-3:], strict=True
        ):
            assert (one.estimate, one.se) == pytest.approx((estimate, se), abs=1e-3 * se)
