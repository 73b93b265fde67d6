import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics as sk
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.proportion import proportion_confint

from rarefed.simulation import synthetic
from rarefed_shared.outcomes import Classes, intercepts, thresholds
from rarefed_shared.outcomes.class_risks import ClassRisks
from rarefed_shared.results import Assessment
from rarefed_shared.stats import between_sites, curves, metrics
from rarefed_shared.training import Threshold


def scored(risk, truth, threshold=0.3):
    labels = (risk >= threshold).astype(int)
    return ClassRisks(("a", "b"), np.stack([1 - risk, risk]), truth, labels, 0 * truth)


def measure(kind, rows):
    return metrics.measure(kind, rows.figures(), metrics.TWO_CLASSES)


def sample(seed, rows):
    random = np.random.default_rng(seed)
    risk = expit(random.normal(-1, 1.3, rows)).round(2).clip(0.01, 0.99)  # with ties
    return risk, (random.random(rows) < risk**1.2).astype(int)


@given(st.integers(0, 10**6), st.integers(80, 400))
def test_two_class_figures_match_scikit_learn(seed, rows):
    risk, y = sample(seed, rows)
    labels = risk >= 0.3
    expected = {
        "loss": sk.log_loss(y, risk),
        "accuracy": sk.accuracy_score(y, labels),
        "f1": sk.f1_score(y, labels),
        "macro_f1": sk.f1_score(y, labels, average="macro"),
        "auroc": sk.roc_auc_score(y, risk),
        "brier": sk.brier_score_loss(y, risk),
        "average_precision": sk.average_precision_score(y, risk),
        "sensitivity": sk.recall_score(y, labels),
        "specificity": sk.recall_score(y, labels, pos_label=0),
        "ppv": sk.precision_score(y, labels),
        "npv": sk.precision_score(y, labels, pos_label=0),
        "observed_expected": y.sum() / risk.sum(),
    }
    found = measure(Assessment, scored(risk, y))
    assert found.model_dump(include=set(expected)) == pytest.approx(expected)


def test_calibration_figures_and_intervals_match_statsmodels():
    risk, y = sample(1, 900)
    found, binomial = measure(Assessment, scored(risk, y)), sm.families.Binomial()
    fits = {
        "calibration_slope": sm.GLM(y, sm.add_constant(logit(risk)), binomial).fit(),
        "calibration_intercept": sm.GLM(y, np.ones(900), binomial, offset=logit(risk)).fit(),
    }
    for name, fit in fits.items():
        assert getattr(found, name) == pytest.approx(fit.params[-1])
        assert found.intervals[name] == pytest.approx(fit.conf_int()[-1], abs=1e-4)
    wilson = proportion_confint((y * (risk >= 0.3)).sum(), y.sum(), method="wilson")
    assert found.intervals["sensitivity"] == pytest.approx(wilson)


def test_many_class_figures_match_scikit_learn():
    random = np.random.default_rng(0)
    risks = random.dirichlet([4, 2, 1], 500)
    y, labels = random.multinomial(1, risks).argmax(axis=1), risks.argmax(axis=1)
    found = measure(Assessment, ClassRisks(("a", "b", "c"), risks.T, y, labels, 0 * y))
    assert (found.loss, found.accuracy, found.macro_f1, found.auroc, found.brier) == pytest.approx(
        (
            sk.log_loss(y, risks),
            sk.accuracy_score(y, labels),
            sk.f1_score(y, labels, average="macro"),
            sk.roc_auc_score(y, risks, multi_class="ovr"),
            sk.brier_score_loss(y, risks),
        )
    )


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 1)), min_size=1, max_size=8))
def test_every_null_has_a_reason_and_nothing_is_nan(rows):
    risk, y = map(np.array, zip(*rows, strict=True))
    found = measure(Assessment, scored(risk, y))
    assert {n for n in Assessment.figures() if getattr(found, n) is None} == set(found.reasons)
    assert (found.auroc is None) == (len(set(y)) == 1)


def test_net_benefit_by_hand():
    risk, y = np.array([0.1, 0.3, 0.4, 0.6, 0.9]), np.array([0, 0, 1, 0, 1])
    terms = curves.group_terms(curves.places(risk, [0.25, 0.5]), 3, y == 1, risk, risk, None)
    by_threshold = {t: rest for t, *rest in curves.curves("ill", terms, [0.25, 0.5]).decision}
    # At 0.25 four rows are flagged: two events, and two others that each cost 1/3 of an event.
    assert by_threshold[0.25] == pytest.approx([(2 - 2 / 3) / 5, (2 - 3 / 3) / 5], abs=1e-5)


def test_intervals_cover_the_truth_on_generated_cohorts():
    random = np.random.default_rng(0)
    true = synthetic._patients(400_000, 0, 2, random)[1] - 3.2
    risk = expit(0.9 * true - 0.1 + random.normal(0, 0.3, len(true)))  # an imperfect model
    y = (random.random(len(true)) < expit(true)).astype(int)
    truth = measure(Assessment, scored(risk, y, 0.2))
    draws = [random.integers(len(y), size=1000) for _ in range(1000)]
    samples = [measure(Assessment, scored(risk[rows], y[rows], 0.2)).intervals for rows in draws]
    coverage = {
        name: np.mean(
            [found[name][0] <= getattr(truth, name) <= found[name][1] for found in samples]
        )
        for name in truth.intervals
    }
    assert len(coverage) == 11
    assert all(0.92 <= share <= 0.98 for share in coverage.values()), coverage


def test_intercepts_match_a_regression_with_an_offset():
    risk, y = sample(2, 500)
    scores, zero = np.stack([0 * risk, logit(risk) + 6]), np.zeros(2)
    fitted = intercepts.fit(Classes(("a", "b")), y.astype(int), scores, zero, 1e-6, 1e-6)
    glm = sm.GLM(y, np.ones(500), sm.families.Binomial(), offset=scores[1] - 6).fit()
    assert fitted[1] - fitted[0] == pytest.approx(glm.params[0] - 6, abs=1e-4)


def test_thresholds_do_what_they_state_on_calibrated_risks():
    random = np.random.default_rng(0)
    log_odds = random.normal(-2.5, 1.4, 200_000)
    y = random.random(200_000) < expit(log_odds)

    def cut(**rule):
        return thresholds.spread_of(expit(log_odds), Threshold(**rule)).cut

    assert sk.recall_score(y, log_odds >= cut(sensitivity=0.9)) == pytest.approx(0.9, abs=0.01)
    best = max(sk.f1_score(y, log_odds >= c, average="macro") for c in np.arange(-2, 0.1, 0.25))
    assert sk.f1_score(y, log_odds >= cut(), average="macro") > best - 0.002


def test_rounding_alone_gives_no_interval_for_the_brier_score():
    for risk in np.linspace(0.05, 0.95, 50):
        same = scored(np.full(3, risk), np.ones(3, int))
        assert not {"brier", "observed_expected"} & measure(Assessment, same).intervals.keys()


def delong(y, *risks):
    """The areas and their covariance, from every pair of rows."""
    wins = [np.sign(np.subtract.outer(one[y == 1], one[y == 0])) / 2 + 0.5 for one in risks]
    by_event, by_other = ([one.mean(axis=axis) for one in wins] for axis in (1, 0))
    return np.mean(by_event, axis=1), np.cov(by_event) / y.sum() + np.cov(by_other) / (1 - y).sum()


def test_the_mean_auroc_and_the_gain_have_delongs_intervals():
    random, ranking, gain, means, variances, rows = np.random.default_rng(0), 0, 0, 0, 0, (90, 400)
    for size in rows:
        risk, y = sample(size, size)
        other = expit(logit(risk) + random.normal(0, 1, size))
        ranking += scored(risk, y).terms("ranking")
        gain += scored(risk, y).gain_terms(scored(other, y))
        areas, covariance = delong(y, risk, other)
        means += size / sum(rows) * areas
        variances += (size / sum(rows)) ** 2 * covariance
    half = 1.959964 * np.sqrt(variances[0, 0]) / (means[0] * (1 - means[0]))
    bounds = expit(logit(means[0]) + np.array([0, -half, half]))
    assert metrics.of_ranking(ranking)["auroc"] == pytest.approx(bounds)
    paired = stats.norm(means[0] - means[1], np.sqrt([1, -1] @ variances @ [1, -1]))
    assert metrics.gain(gain).interval == pytest.approx(paired.interval(0.95))


@pytest.mark.parametrize("sites", [3, 4, 30])
def test_the_random_effects_summary_matches_statsmodels(sites):
    random = np.random.default_rng(sites)
    values, errors = random.normal(1.2, 0.6, sites), random.uniform(0.05, 0.3, sites)
    published = {
        str(n): Assessment(
            auroc=expit(v), intervals={"auroc": expit(stats.norm(v, e).interval(0.95))}
        )
        for n, (v, e) in enumerate(zip(values, errors, strict=True))
    }
    found = between_sites.summary(published | {"withheld": Assessment()})
    theirs = combine_effects(values, errors**2, method_re="dl")
    variance = max(theirs.var_hksj_re, theirs.var_eff_w_re)
    assert theirs.tau2 > 0 and found.sites == list(published)
    assert logit(found.auroc) == pytest.approx(theirs.mean_effect_re)
    for ours, freedom, spread in ((found.interval, 1, 0), (found.new_site, 2, theirs.tau2)):
        t = stats.t(sites - freedom, theirs.mean_effect_re, np.sqrt(variance + spread))
        assert ours == pytest.approx(expit(t.interval(0.95)), abs=1e-6)
