"""Cohorts, descriptions, validations and comparisons on real nodes, against the pooled rows."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics as sk

from rarefed.prediction import RiskModel
from rarefed_aggregator.pages import report
from rarefed_aggregator.run import commands, comparison
from rarefed_shared.errors import ConflictError, InputError
from rarefed_shared.stats import sample_size
from rarefed_shared.study import Study
from tests.support import cohorts, figures, studies
from tests.support.studies import BMI, COLUMNS, OPEN_POLICY, QUICK, finish

INCLUDE = ["age >= 40", "seen >= '2019-07-01'"]
FORMULA = "logistic(-5.2 + 0.061 * age + 0.9 * smoker)"


def eligible(rows):
    return rows[(rows.age >= 40) & (rows.seen >= "2019-07-01")]


def derived(**changes):
    return cohorts.study(**{"columns": COLUMNS, "features": cohorts.FEATURES | BMI} | changes)


def onnx_risks(model, rows):
    feed = {
        name: rows[[name]].to_numpy(object if name == "sex" else np.float32)
        for name in model.features
        if name != "seen"
    }
    if "seen" in model.features:
        feed["seen"] = rows[["seen"]].to_numpy("datetime64[D]").astype(np.float32)
    return onnxruntime.InferenceSession(model.to_onnx()).run(None, feed)[0][:, 0]


def test_a_description_equals_pandas(tmp_path):
    tables = studies.frames()
    tables["north"].loc[:9, "outcome"] = np.nan
    run = finish(studies.world(tmp_path, tables), derived(goal="describe", include=INCLUDE))
    whole = studies.together(tables)
    rows = eligible(whole).dropna(subset="outcome").eval("bmi = weight / (height / 100) ** 2")
    left = [(whole.age >= 40).sum(), len(eligible(whole)), len(rows)]
    assert (run.flow.screened, [one.remaining for one in run.flow.steps]) == (len(whole), left)
    assert run.description.class_counts == {
        "well": (rows.outcome == 0).sum(),
        "ill": rows.outcome.sum(),
    }
    assert {n: s.class_counts["ill"] for n, s in run.sites.items()} == dict(
        rows.groupby("site").outcome.sum()
    )

    for line, more in zip(run.baseline, run.description.columns, strict=True):
        values = (
            (rows.sex == line.value).astype(float) if line.feature == "sex" else rows[line.feature]
        )
        assert (line.mean, more.sites, more.sites_rounded) == (pytest.approx(values.mean()), 3, 0)
        quartiles = [(more.quartiles, values)]
        for k, own in enumerate(more.by_class.values()):
            part = values[rows.outcome == k]
            assert (own.rows, own.missing) == (len(part), part.isna().sum())
            assert own.mean == pytest.approx(part.mean())
            assert (
                own.count == part.sum() if line.value else own.sd == pytest.approx(part.std(ddof=0))
            )
            quartiles.append((own.quartiles, part))
        for found, part in quartiles if not line.value else ():
            exact = np.quantile(part.dropna(), [0.25, 0.5, 0.75], method="inverted_cdf")
            assert [found.lower, found.median, found.upper] == pytest.approx(
                exact, abs=0.501 * found.step
            )
            assert (exact[2] - exact[0]) * 8 / len(part) < found.step < (exact[2] - exact[0]) / 8
        ratio = stats.f_oneway(*(one.dropna() for _, one in values.groupby(rows.site))).statistic
        omega = 2 * (ratio - 1) / (2 * (ratio - 1) + values.count())
        assert more.between_sites == pytest.approx(max(omega, 0), abs=1e-6)
    assert (run.sample_size.parameters, run.sample_size.is_enough, run.rounds) == (5, True, 0)


def test_a_description_needs_no_target_and_goes_on_without_a_tiny_site(tmp_path):
    tables = studies.frames({"a": 60, "b": 50, "c": 12})
    world = studies.world(tmp_path, tables)
    run = finish(world, Study(name="s", goal="describe", features=cohorts.FEATURES))
    assert "policy.min_rows" in run.left_out["c"] and run.sample_size is None
    assert run.baseline[0].mean == pytest.approx(pd.concat([tables["a"], tables["b"]]).age.mean())
    assert run.description.columns[0].quartiles.step == 5
    with pytest.raises(ConflictError, match="trains no model"):
        commands.extend(world.run, world.checkpoint, 1)


def test_five_sites_with_four_events_are_described_together(tmp_path):
    tables = {f"s{n}": figures.with_events(60, 4, n) for n in range(5)}
    study = cohorts.study(goal="describe")
    run, rows = finish(world := studies.world(tmp_path, tables), study), studies.together(tables)
    age = run.description.columns[0]
    assert (
        run.description.class_counts == {"well": 280, "ill": 20} and not run.sample_size.is_enough
    )
    assert age.by_class["ill"].mean == pytest.approx(rows.age[rows.outcome == 1].mean())
    # The same without one site would give that site's four patients.
    fewer = finish(world, study, sites=list(tables)[1:])
    assert not any(one.by_class for one in fewer.description.columns)
    assert finish(world, study).description == run.description


def test_sample_sizes_are_the_published_examples():
    assert sample_size.criteria(0.3, 10, 0.2)["mean error"] == 461
    needed = sample_size.criteria(0.174, 24, 0.288)
    assert (needed["overall risk"], needed["shrinkage"], needed["optimism"]) == (221, 623, 662)
    features = cohorts.study().features
    size = sample_size.of(features, {"well": 1900, "ill": 100})
    limits = (sample_size.criteria(0.05, size.most_parameters + n, size.r_squared) for n in (0, 1))
    assert [max(one.values()) <= 2000 for one in limits] == [True, False]


def test_a_derived_feature_is_worked_out_in_training_prediction_and_onnx(tmp_path):
    tables = studies.frames()
    world = studies.world(tmp_path / "derived", tables)
    more = {"year": {"type": "number", "formula": "years('2019-01-01', seen)", "range": [0, 10]}}
    finish(world, derived(features=cohorts.FEATURES | BMI | more, training=QUICK))
    model, rows = RiskModel(world.commits[-1].model), tables["west"].copy()
    assert model.features == ["age", "chol", "smoker", "sex", "weight", "height", "seen"]
    inputs = dict(zip(world.run.training.findings.scaling, model.inputs(rows).T, strict=True))
    one, scaled = next((one, scaled) for one, scaled in inputs.items() if one.feature == "bmi")
    bmi = rows.weight / (rows.height / 100) ** 2
    np.testing.assert_allclose(scaled * one.spread + one.offset, bmi.fillna(one.fill), rtol=1e-6)

    rows.loc[0, "seen"], rows.loc[1, ["weight", "height"]] = pd.Timestamp("1999-01-01"), (80, 1.8)
    with pytest.warns(UserWarning, match="so there is no risk"):
        risks = model.predict_proba(rows)[:, 1]
    assert np.isnan(risks).tolist() == [True, True] + [False] * (len(rows) - 2)
    np.testing.assert_allclose(onnx_risks(model, rows), risks, atol=1e-5)


def test_a_later_period_is_tested_and_paired_as_delong_would(tmp_path):
    tables = studies.frames({"north": 900, "south": 800, "west": 700})
    compare = {"recorded": {"column": "score"}, "lipids": {"formula": "logistic(chol / 60 - 5)"}}
    evaluation = {"test_when": "seen >= '2022-01-01'", "compare": compare, "local_baseline": False}
    world = studies.world(tmp_path, tables)
    run = finish(world, derived(training=QUICK, evaluation=evaluation))
    model = RiskModel(world.commits[-1].model)
    rows = studies.together(tables).query("seen >= '2022-01-01'")
    rows["ours"] = np.concatenate(
        [model.predict_proba(o, s)[:, 1] for s, o in rows.groupby("site")]
    )
    assert run.pooled.model.rows == len(rows) and not run.pooled.model.by_construction
    for name, theirs in (("recorded", rows.score), ("lipids", expit(rows.chol / 60 - 5))):
        found, used = run.comparisons[name], rows.assign(theirs=theirs).dropna(subset="theirs")
        assert (found.sites, found.rows, found.model.rows) == (list(tables), len(used), len(used))
        areas = [(sk.roc_auc_score(o.outcome, o.theirs), len(o)) for _, o in used.groupby("site")]
        assert found.metrics.auroc == pytest.approx(np.dot(*zip(*areas, strict=True)) / len(used))
        gain, error = studies.within_sites(used, "ours", "theirs")
        assert found.difference.interval == pytest.approx(
            stats.norm.interval(0.95, gain, error), abs=1e-6
        )
        assert found.difference.p == pytest.approx(2 * stats.norm.sf(abs(gain) / error), rel=1e-3)
        errors = (used.ours - used.outcome) ** 2 - (used.theirs - used.outcome) ** 2
        interval = stats.norm.interval(0.95, errors.mean(), stats.sem(errors))
        assert found.brier_difference.interval == pytest.approx(interval, abs=1e-6)
        for threshold, benefit, _ in found.curves[0].decision:
            over = used.outcome[used.theirs >= threshold]
            exact = over.sum() - (1 - over).sum() * threshold / (1 - threshold)
            assert benefit == pytest.approx(exact / len(used), abs=1e-6)
    assert report.render(run, []).count("The patients differ") == 1


def test_comparing_changes_no_model(tmp_path):
    world = studies.world(tmp_path, studies.frames())
    alone = finish(world, derived(training=QUICK, evaluation={"local_baseline": False}))
    evaluation = {"compare": {"recorded": {"column": "score"}}, "local_baseline": False}
    compared = finish(world, derived(training=QUICK, evaluation=evaluation))
    assert (compared.model_sha256, compared.pooled.model) == (
        alone.model_sha256,
        alone.pooled.model,
    )
    one = compared.comparisons["recorded"]
    assert one.difference.value == pytest.approx(alone.within_site_auroc - one.metrics.auroc)


def test_a_formula_is_validated_recalibrated_and_exported(tmp_path):
    tables = studies.frames()
    tables["south"].loc[:19, "smoker"] = np.nan
    world = studies.world(tmp_path, tables)
    study = cohorts.study(
        goal="validate", model={"formula": FORMULA}, evaluation={"subgroups": ["sex"]}
    )
    run = finish(world, study)
    rows = studies.together(tables).dropna(subset="smoker")
    risks = expit(-5.2 + 0.061 * rows.age + 0.9 * rows.smoker)
    assert [one.excluded for one in run.flow.steps] == [20, 0]
    line = sm.Logit(rows.outcome, sm.add_constant(logit(risks))).fit(disp=False)
    as_it_stands = run.pooled.model.metrics
    assert as_it_stands.observed_expected == pytest.approx(rows.outcome.sum() / risks.sum())
    assert as_it_stands.calibration_slope == pytest.approx(line.params.iloc[1])
    for site, own in rows.groupby("site"):
        assert run.sites[site].metrics.auroc == pytest.approx(
            sk.roc_auc_score(own.outcome, risks[own.index])
        )
    assert figures.check_true(run, figures.scored_rows(world)) > 40

    model = RiskModel(world.commits[-1].model)
    assert model.features == ["age", "smoker"]
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], line.predict(), atol=1e-4)
    with pytest.warns(UserWarning, match="no risk"):
        exported = model.predict_proba(tables["south"])[:, 1]
    assert np.isnan(exported).sum() == 20
    np.testing.assert_allclose(onnx_risks(model, tables["south"]), exported, atol=1e-5)

    again = cohorts.study(goal="validate", model={"run": run.id}, include=["not missing(smoker)"])
    again = finish(world, again, earlier=[world.finished()])
    assert again.pooled.model.metrics.calibration_slope == pytest.approx(1, abs=1e-4)
    assert again.pooled.model.rows == len(rows) and "not-new" in [n.code for n in again.notices]


def test_a_percentage_is_not_taken_for_a_risk(tmp_path):
    tables = {name: rows.eval("score = 100 * score") for name, rows in studies.frames().items()}
    study = cohorts.study(goal="validate", model={"column": "score"})
    run = studies.world(tmp_path, tables).begin(study).advance()
    assert run.error_code == "data" and "Divide a percentage by 100" in run.error


def test_a_model_is_checked_and_updated_on_next_years_patients(tmp_path):
    """Each site has nearly as many events as the year before, which must not hold any back."""
    tables = {}
    for n, name in enumerate("abc"):
        years = [
            figures.with_events(150, 14 + 2 * year * (n - 1), 10 * year + n) for year in (0, 1)
        ]
        tables[name] = pd.concat([one.assign(year=year) for year, one in enumerate(years)])
    world, year = studies.world(tmp_path, tables), {"year": {"type": "number"}}
    first = finish(world, cohorts.study(training=QUICK, columns=year, include=["year == 0"]))
    earlier, model = world.finished(), RiskModel(world.commits[-1].model)
    keys = {
        "goal": "validate",
        "model": {"run": first.id},
        "columns": year,
        "include": ["year == 1"],
    }
    run = finish(world, Study(name="next", **keys), earlier=[earlier])
    rows = studies.together(tables).query("year == 1")
    risks = model.predict_proba(rows)[:, 1]
    assert run.pooled.model.class_counts == {"well": 408, "ill": 42}
    assert run.pooled.model.metrics.observed_expected == pytest.approx(42 / risks.sum())
    updated = RiskModel(world.commits[-1].model).predict_proba(rows)[:, 1]
    line = sm.Logit(rows.outcome, sm.add_constant(logit(risks))).fit(disp=False)
    np.testing.assert_allclose(updated, line.predict(), atol=1e-3)

    other = {"sex": {"type": "category", "values": ["male", "female"]}}
    with pytest.raises(
        InputError, match=r'does not fit this study: it takes "sex" as .*"female","male"'
    ):
        world.begin(Study(name="next", features=other, **keys), earlier=[earlier])


def test_two_runs_are_paired_by_patient_and_say_when_those_differ(tmp_path):
    tables = studies.frames()
    world, records = studies.world(tmp_path, tables, OPEN_POLICY), []
    for keys in (
        {"model": {"formula": FORMULA}},
        {"model": {"column": "score"}, "features": {}},
        {"model": {"column": "score"}, "include": ["age >= 50"]},
    ):
        finish(world, cohorts.study(goal="validate", **keys))
        records.append(world.run)
    rows = studies.together(tables)
    rows["formula"] = expit(-5.2 + 0.061 * rows.age + 0.9 * rows.smoker)
    paired, (gain, error) = (
        comparison.compare(*records[:2]),
        studies.within_sites(rows, "formula", "score"),
    )
    assert (
        paired.same_patients and not paired.notes and paired.difference.value == pytest.approx(gain)
    )
    assert np.ptp(paired.difference.interval) / 3.92 == pytest.approx(error, rel=0.035)
    errors = (rows.formula - rows.outcome) ** 2 - (rows.score - rows.outcome) ** 2
    assert np.ptp(paired.brier_difference.interval) / 3.92 == pytest.approx(
        stats.sem(errors), rel=0.035
    )
    assert "Decision curve" in report.render_comparison(paired)
    apart = comparison.compare(*records[1:])
    assert (
        not apart.same_patients and "THE PATIENTS DIFFER: their criteria differ" in apart.notes[0]
    )
