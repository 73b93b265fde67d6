"""The exact regression on real nodes, against statsmodels and lifelines on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter
from scipy import optimize

from rarefed.client import as_study
from rarefed.prediction import RiskModel
from rarefed_aggregator.run import commands
from rarefed_shared.errors import ConflictError, InputError
from tests.support import cohorts, figures, studies
from tests.support.studies import OPEN_POLICY, finish

ALONE = {"evaluation": {"local_baseline": False}}
DEALS = {"even": (0.25,) * 4, "skewed": (0.85, 0.05, 0.05, 0.05), "by age": None}


def regression(**changes):
    return cohorts.study(**{"recipe": "regression"} | ALONE | changes)


def dealt(rows, deal):
    if DEALS[deal]:
        sites = np.random.default_rng(0).choice(4, len(rows), p=DEALS[deal])
    else:
        sites = pd.qcut(rows.age, 4, labels=False)
    return {f"s{site}": own for site, own in rows.groupby(sites)}


def design(rows):
    terms = rows[["age", "chol", "smoker"]].assign(**{"sex=male": (rows.sex == "male") * 1})
    return terms.astype(float)


def check(run, estimates, errors, outcome=None):
    found = {one.term: one for one in run.coefficients if outcome in (None, one.outcome)}
    assert list(found) == list(estimates.index)
    for term, one in found.items():
        assert (one.estimate, one.se) == pytest.approx(
            (estimates[term], errors[term]), abs=1e-3 * one.se
        )


@pytest.mark.parametrize("deal", DEALS)
def test_a_logistic_regression_however_rows_are_dealt(tmp_path, deal):
    rows = cohorts.frame(900)
    rows.loc[3, "chol"] = 800  # over ten deviations, at which a network's inputs are clipped
    world = studies.world(tmp_path, dealt(rows, deal))
    run, complete = finish(world, regression(evaluation={})), rows.dropna()
    terms = sm.add_constant(design(complete)).rename(columns={"const": "intercept"})
    exact = sm.Logit(complete.outcome, terms).fit(disp=False)
    check(run, exact.params, exact.bse)
    assert (run.regression.rows, run.regression.log_likelihood) == pytest.approx(
        (len(complete), exact.llf)
    )
    age = run.coefficients[1]
    assert (*age.ratio_interval, age.p) == pytest.approx(
        (*np.exp(exact.conf_int().loc["age"]), exact.pvalues["age"]), rel=1e-3
    )
    assert figures.check_true(run, figures.scored_rows(world)) > 10 and run.within_site_auroc > 0.6

    model = RiskModel(world.commits[-1].model)
    with pytest.warns(UserWarning, match="a regression needs every feature"):
        risks = model.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(
        risks, pd.Series(exact.predict(), complete.index).reindex(rows.index), atol=1e-5
    )
    with pytest.raises(ConflictError, match="exact fit"):
        commands.extend(world.run, world.checkpoint, 1)


def test_sites_with_several_blocks_of_rows(tmp_path):
    rows = cohorts.frame(20_000).dropna()
    run = finish(studies.world(tmp_path, dealt(rows, "skewed")), regression())
    terms = sm.add_constant(design(rows)).rename(columns={"const": "intercept"})
    exact = sm.Logit(rows.outcome, terms).fit(disp=False)
    check(run, exact.params, exact.bse)
    assert run.regression.rows == len(rows)


def test_the_equation_can_be_validated_as_it_is_and_the_folds_are_exact(tmp_path):
    tables = {name: rows.dropna() for name, rows in cohorts.frames().items()}
    world = studies.world(tmp_path, tables, OPEN_POLICY)
    run = finish(world, regression())
    scored = figures.scored_rows(world)["uncalibrated",]
    rows = pd.concat([tables[site].iloc[own.row] for site, own in scored.groupby("site")])
    terms, held_out = sm.add_constant(design(rows)), scored.fold.to_numpy() == 2
    exact = sm.Logit(rows.outcome[~held_out], terms[~held_out]).fit(disp=False)
    np.testing.assert_allclose(scored[1][held_out], exact.predict(terms[held_out]), atol=2e-3)

    again = finish(
        world, cohorts.study(goal="validate", model={"formula": run.regression.equation})
    )
    metrics = again.pooled.model.metrics
    assert (metrics.calibration_slope, metrics.observed_expected) == pytest.approx((1, 1), abs=1e-4)


@pytest.mark.parametrize("own_intercepts", [False, True])
def test_a_multinomial_regression(tmp_path, own_intercepts):
    rows = cohorts.frame(900).dropna()
    rows["outcome"] += np.random.default_rng(0).random(len(rows)) < rows.age / 200
    tables, target = (
        dealt(rows, "even"),
        {"column": "outcome", "classes": {f"c{n}": [n] for n in range(3)}},
    )
    run = finish(
        studies.world(tmp_path, tables),
        regression(target=target, training={"site_intercepts": own_intercepts}),
    )
    rows = studies.together(tables)
    constants = (
        pd.get_dummies(rows.site) * 1.0
        if own_intercepts
        else pd.DataFrame({"intercept": 1.0}, rows.index)
    )
    exact = sm.MNLogit(rows.outcome, pd.concat([constants, design(rows)], axis=1)).fit(disp=False)
    for n in (0, 1):
        check(run, exact.params[n][4 * own_intercepts :], exact.bse[n], f"c{n + 1}")


def test_intercepts_by_site_take_in_a_lone_site_with_few_events(tmp_path):
    sizes = {"a": (300, 40), "b": (200, 60), "few": (60, 2), "none": (40, 0)}
    tables = {
        n: figures.with_events(*size, seed).dropna() for seed, (n, size) in enumerate(sizes.items())
    }
    for rows in tables.values():
        rows["age"] += rows.index % 9 - 4  # or it would separate the outcome at each site
    world = studies.world(tmp_path, tables)
    shared = finish(world, regression())
    assert shared.regression.sites == ["a", "b", "none"] and "LEAVES OUT few" in shared.warnings[-2]
    run, rows = (
        finish(world, regression(training={"site_intercepts": True})),
        studies.together(tables).query("site != 'none'"),
    )
    exact = sm.Logit(
        rows.outcome, pd.concat([pd.get_dummies(rows.site) * 1.0, design(rows)], axis=1)
    ).fit(disp=False)
    check(run, exact.params[3:], exact.bse)


def test_five_sites_with_four_events_are_fitted_but_not_cross_validated(tmp_path):
    tables = {f"s{n}": figures.with_events(60, 4, n).fillna(220) for n in range(5)}
    run, rows = (
        finish(studies.world(tmp_path, tables), regression(evaluation={})),
        studies.together(tables),
    )
    exact = sm.Logit(
        rows.outcome, sm.add_constant(design(rows)).rename(columns={"const": "intercept"})
    ).fit(disp=False)
    check(run, exact.params, exact.bse)
    assert run.within_site_auroc is None and "no-validation" in [one.code for one in run.notices]


def cox(rows):
    table = design(rows).assign(days=rows.days, event=rows.status == 1, site=rows.site)
    return CoxPHFitter().fit(
        table,
        "days",
        "event",
        strata=["site"],
        fit_options={"precision": 1e-10, "r_precision": 1e-14},
    )


@pytest.mark.parametrize("deal", DEALS)
def test_a_cox_regression_with_ties_however_rows_are_dealt(tmp_path, deal):
    tables = dealt(cohorts.timed(cohorts.frame(900)), deal)
    run = finish(studies.world(tmp_path, tables), regression(target=cohorts.TIMED, evaluation={}))
    exact = cox(studies.together(tables).dropna())
    check(run, exact.params_, exact.standard_errors_)
    assert run.regression.log_likelihood == pytest.approx(exact.log_likelihood_)


@pytest.mark.parametrize("kind", ["logistic", "by site", "multinomial", "cox"])
def test_separation_is_named_and_firths_correction_maximises_the_penalised_likelihood(
    tmp_path, kind
):
    tables = {
        name: cohorts.timed(rows.dropna())
        for name, rows in cohorts.frames({"a": 150, "b": 120}).items()
    }
    for rows in tables.values():
        rows["smoker"] = ((rows.status != 1) & (rows.index % 7 == 0)) * 1
        rows["outcome"] += (rows.index % 3 == 0) * rows.outcome * (kind == "multinomial")
    keys = {
        "features": {n: cohorts.FEATURES[n] for n in ("age", "smoker")},
        "target": cohorts.TIMED if kind == "cox" else cohorts.TARGET,
    }
    if kind == "multinomial":
        keys["target"] = {"column": "outcome", "classes": {f"c{n}": [n] for n in range(3)}}
    world, training = studies.world(tmp_path, tables), {"site_intercepts": kind == "by site"}
    run = world.begin(regression(training=training, **keys)).advance()
    assert (
        run.error_code == "separation"
        and "by smoker, so" in run.error
        and "firth: true" in run.error
    )
    run, rows = (
        finish(world, regression(training=training | {"firth": True}, **keys)),
        studies.together(tables),
    )

    constants = {"by site": pd.get_dummies(rows.site), "cox": np.ones((len(rows), 0))}.get(
        kind, np.ones((len(rows), 1))
    )
    terms = np.column_stack([constants, rows.age / 10, rows.smoker]).astype(float)
    if kind == "cox":
        model = sm.PHReg(rows.days, terms, rows.status == 1, strata=rows.site, ties="efron")
    else:
        model = (sm.MNLogit if kind == "multinomial" else sm.Logit)(rows.outcome.to_numpy(), terms)
    start = np.zeros(terms.shape[1] * (1 + (kind == "multinomial")))
    best = optimize.minimize(
        lambda b: -model.loglike(b) - np.linalg.slogdet(-model.hessian(b))[1] / 2, start, tol=1e-7
    ).x
    ours = [one for one in run.coefficients if one.term != "intercept"]
    for one, theirs in zip(ours, best.reshape(-1, terms.shape[1])[:, -2:].ravel(), strict=True):
        assert one.estimate * (10 if one.term == "age" else 1) == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize(
    ("feature", "said"),
    [
        ({"type": "number", "formula": "2 * age - chol"}, "x follows from age, chol"),
        ({"type": "boolean", "formula": "sex == 'female'"}, "x follows from sex=male"),
        ({"type": "boolean", "formula": "age > 200"}, "no patient has x=yes"),
        ({"type": "boolean", "formula": "age > 100"}, "fewer than 5 patients have x=yes"),
        ({"type": "boolean", "formula": "smoker or age > 100"}, "tell apart smoker=no and x=no"),
        ({"type": "number", "formula": "sqrt(age) + (age > 100)"}, "5 patients stand out in x"),
        ({"type": "category", "values": [f"v{n}" for n in range(200)]}, "204 terms are too many"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_terms_that_cannot_be_fitted_are_named(tmp_path, feature, said):
    tables = {name: rows.fillna(220).assign(x="v0") for name, rows in cohorts.frames().items()}
    tables["west"].loc[0, ["age", "smoker"]] = 104, 0
    run = (
        studies.world(tmp_path, tables)
        .begin(regression(features=cohorts.FEATURES | {"x": feature}))
        .advance()
    )
    assert run.error_code == "not-estimable" and said in run.error


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"training": {"hidden": []}}, "takes no training.hidden"),
        ({"recipe": "default", "training": {"firth": True}}, "needs `recipe: regression`"),
        ({"evaluation": {"leave_one_site_out": True}}, "no leave_one_site_out"),
        ({"target": cohorts.TIMED | {"time": "age"}}, 'the time "age" cannot be a feature'),
        ({"target": cohorts.TIMED | {"horizon": 0}}, "target.horizon: Input should be greater"),
        ({"target": cohorts.TIMED | {"type": "survival"}}, "target: its type is `time-to-event`"),
    ],
)
def test_a_study_that_cannot_be_is_refused(keys, said):
    with pytest.raises(InputError, match=said):
        as_study(
            {
                "name": "s",
                "recipe": "regression",
                "target": cohorts.TARGET,
                "features": cohorts.FEATURES,
            }
            | keys
        )
