"""Many private runs: an audit, the coverage of intervals, and accuracy on real tables."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from rarefed.simulation.in_process import federate
from rarefed_node.gate import noise
from rarefed_shared import accounting
from rarefed_shared.formulas import evaluation
from tests.benchmarks import pooling, privacy
from tests.support import clinical_tables, cohorts, private

PLANTED = {"mrn": "X", "age": 18, "chol": 1000, "smoker": 0, "sex": "female", "outcome": 1}


@pytest.fixture(autouse=True)
def _no_figures_for_the_sites(monkeypatch):
    monkeypatch.setattr(noise, "own_results", lambda *_: (None, None))


def evidence(study, worlds, is_in):
    """For the aggregator and site c, who know all other rows: the best statistic for whether the
    patient is at site a, in units of the noise that should hide them, and its rise if they are."""
    score = length = 0
    for brief, tensors, sent in private.steps(study, worlds[is_in]):
        without, within = (noise.exact_terms(brief, one["a"], tensors).parts for one in worlds)
        of_b = noise.exact_terms(brief, worlds[0]["b"], tensors).parts
        for part, scale in noise.declared(brief).scales(brief.plan).items():
            seen = sent["a"].parts[part] + sent["b"].parts[part] - of_b[part] - without[part]
            change = (within[part] - without[part]) / (math.sqrt(2) * scale)
            score += np.vdot(change, seen) / (math.sqrt(2) * scale)
            length += np.vdot(change, change)
    return score / math.sqrt(length), math.sqrt(length)


def empirical_epsilon(outside, inside, cut):
    """A lower bound at 99.9%, from Clopper and Pearson's limits on the rates of the two answers."""
    hits, alarms, runs = (inside > cut).sum(), (outside > cut).sum(), len(inside)
    least, most = (
        stats.beta.ppf(5e-4, hits, runs - hits + 1),
        stats.beta.isf(5e-4, alarms + 1, runs - alarms),
    )
    return math.log((least - 1e-6) / most)


@pytest.mark.parametrize("has_noise", [True, False])
def test_an_audit_with_a_planted_patient(monkeypatch, has_noise):
    """With OpenDP's own noise. The patient has 20 rows, all as unusual as the ranges allow."""
    if not has_noise:
        private.seed_noise(monkeypatch, 0, factor=0)
    study, frames = private.study(1), cohorts.frames(dict.fromkeys("abc", 400))
    planted = pd.concat([frames["a"], pd.DataFrame([PLANTED] * 20)])
    worlds = [
        {name: private.site(name, study, cohorts.cohort(rows, True)) for name, rows in one.items()}
        for one in (frames, frames | {"a": planted})
    ]
    runs = 100 if has_noise else 40
    (outside, rises), (inside, _) = (
        np.array([evidence(study, worlds, is_in) for _ in range(runs)]).T for is_in in (False, True)
    )
    found = empirical_epsilon(outside, inside, rises.mean() / 2)
    used = rises**2 / 2 / accounting.rho_of(1, 1e-6)
    print(f"Empirical ε {found:.2f}; the patient uses {used.mean():.0%} of ρ")
    assert (found < 1) == has_noise
    # So few runs bound ε loosely. These would also show noise that is a third too small.
    assert 0.3 < used.max() <= 1
    assert (0.75 < np.append(outside, inside).std() < 1.25) == has_noise


def cohorts_of(seed, rows, make=lambda frame: frame):
    frames = {f"s{n}": make(cohorts.frame(rows, 4 * seed + n)) for n in range(4)}
    return frames, {name: cohorts.cohort(frame) for name, frame in frames.items()}


def true_figures(frame, risks, threshold):
    y, flagged = frame.outcome.to_numpy(), risks >= threshold
    line = LogisticRegression(C=np.inf, tol=1e-8).fit(logit(risks)[:, None], y)
    return {
        "auroc": roc_auc_score(y, risks),
        "brier": np.mean((y - risks) ** 2),
        "observed_expected": y.sum() / risks.sum(),
        "calibration_slope": line.coef_[0, 0],
        "sensitivity": flagged[y == 1].mean(),
        "ppv": y[flagged].mean(),
    }


@pytest.mark.parametrize(
    ("goal", "epsilon", "rows"), [("train", 3, 800), ("validate", 1, 600), ("validate", 8, 8000)]
)
def test_intervals_cover_what_the_model_does_on_fresh_patients(monkeypatch, goal, epsilon, rows):
    private.seed_noise(monkeypatch, 0)
    fresh, covered = cohorts.frame(100_000, 10**6), defaultdict(list)
    columns = cohorts.cohort(fresh).columns
    for seed in range(40):
        study = private.study(epsilon, seed=seed, **private.GOALS[goal])
        run, model = federate(study, cohorts_of(seed, rows)[1])
        features = evaluation.with_derived(model.card.sheet, model.card.features, columns)
        risks, threshold = model.predict(features)[0][1], model.threshold(None)
        if goal == "validate":
            given = expit(-2 + (fresh.age - 60) / 10 + fresh.smoker).to_numpy()
            assert 0.8 < fresh.outcome.sum() / risks.sum() < 1.25
            risks, threshold = given, given[risks >= threshold].min()
        intervals = run.pooled.model.metrics.intervals
        for name, value in true_figures(fresh, risks, threshold).items():
            covered[name] += (
                [intervals[name][0] <= value <= intervals[name][1]] if name in intervals else []
            )
    print({name: (len(one), np.mean(one)) for name, one in covered.items()})
    assert all(len(one) > 30 and np.mean(one) >= 0.85 for one in covered.values())
    assert np.mean(np.concatenate(list(covered.values()))) >= 0.93


def test_a_descriptions_margins_cover_the_sites_own_figures(monkeypatch):
    private.seed_noise(monkeypatch, 0)
    frames, sites = cohorts_of(0, 4000)
    every, covered = pd.concat(frames.values()), defaultdict(list)
    ill = every[every.outcome == 1]
    for _ in range(60):
        run, _ = federate(private.study(goal="describe"), sites)
        lines = {(one.feature, one.value): one for one in run.baseline}
        by_class = {one.feature: one.by_class["ill"] for one in run.description.columns}
        age, chol = by_class["age"], by_class["chol"]
        for name, value, margin, true in [
            ("events", run.description.class_counts["ill"], run.description.count_margin, len(ill)),
            ("mean", lines["chol", None].mean, lines["chol", None].margin, every.chol.mean()),
            (
                "gaps",
                lines["chol", None].missing,
                lines["chol", None].missing_margin,
                every.chol.isna().mean(),
            ),
            ("share", by_class["smoker"].mean, by_class["smoker"].margin, ill.smoker.mean()),
            ("sd", age.sd, age.sd_margin, ill.age.std()),
            ("median", chol.quartiles.median, chol.quartiles.margins[1], ill.chol.median()),
        ]:
            covered[name].append(abs(value - true) <= margin < 0.1 * true)
    print({name: np.mean(one) for name, one in covered.items()})
    assert all(np.mean(one) >= 0.88 for one in covered.values())


def test_a_risk_by_a_horizon_agrees_with_aalen_and_johansen(monkeypatch):
    private.seed_noise(monkeypatch, 0)
    frames, sites = cohorts_of(0, 5000, cohorts.timed)
    every = pd.concat(frames.values(), ignore_index=True)
    times = every.days + np.random.default_rng(0).random(len(every))
    fitted = AalenJohansenFitter(calculate_variance=False).fit(times, every.status, 1)
    run, model = federate(private.study(target=cohorts.TIMED), sites)
    risks = model.predict(cohorts.cohort(every).columns)[0][1]
    assert risks.mean() == pytest.approx(fitted.predict(1005), rel=0.03)
    exact, _ = federate(cohorts.study(target=cohorts.TIMED, recipe="regression"), sites)
    assert run.within_site_interval[0] < exact.within_site_auroc < run.within_site_interval[1]


def test_several_classes_are_each_calibrated(monkeypatch):
    private.seed_noise(monkeypatch, 0)
    frames, sites = cohorts_of(
        0, 1500, lambda rows: rows.assign(outcome=rows.outcome * (1 + rows.smoker))
    )
    every = pd.concat(frames.values())
    run, model = federate(private.study(target=private.THREE), sites)
    risks = model.predict(cohorts.cohort(every).columns)[0]
    np.testing.assert_allclose(risks.sum(axis=1), np.bincount(every.outcome), rtol=0.07)
    low, high = run.within_site_interval
    assert 0.8 < low < roc_auc_score(every.outcome, risks.T, multi_class="ovr") < high


def test_features_that_are_nearly_the_same_do_not_throw_training_off(monkeypatch):
    private.seed_noise(monkeypatch, 0)
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 1)) + 0.3 * random.normal(size=(6000, 60))
    x[:, 0] = random.normal(size=6000)
    y = x[:, 0] + x[:, 1:].mean(axis=1) - 1.5 + random.logistic(size=6000) > 0
    table = clinical_tables.federation(
        "alike", pd.DataFrame(x).add_prefix("x"), y, clinical_tables.dealt(6000)
    )
    study = clinical_tables.made_private(*table, 3)
    rows = privacy.Rows(study, table[1])
    assert privacy.ours(study, table[1], rows)[0] > rows.auroc(privacy.exact(rows)) - 0.015


def test_on_real_tables_it_is_near_pooled_logistic_regression_without_privacy(monkeypatch):
    private.seed_noise(monkeypatch, 0)
    losses = []
    for name in privacy.TABLES:
        study, sites = pooling.data(name)
        rows = privacy.Rows(study := clinical_tables.made_private(study, sites, 3, seed=9), sites)
        risks = federate(study, sites)[1].predict(rows.columns)[0][1]
        losses.append(rows.auroc(privacy.exact(rows)) - rows.auroc(risks))
        assert 0.9 < rows.y.sum() / risks.sum() < 1.1, name
    assert np.mean(losses) < 0.01
