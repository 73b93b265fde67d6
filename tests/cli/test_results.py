"""What a whole run finds, checked against independent libraries."""

import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics as sk

from rarefed import RiskModel
from rarefed.simulation.in_process import federate
from rarefed_aggregator.pages import report
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.split import split
from rarefed_node.site_data import SiteData
from rarefed_shared.errors import RarefedError
from rarefed_shared.outcomes import Classes
from rarefed_shared.stats.log_odds import log_odds
from rarefed_shared.training import Threshold
from tests.support import cohorts, figures

BY_SEX = {"subgroups": ["sex"], "local_baseline": False}


def as_cohorts(frames, by_patient=False):
    return {name: cohorts.cohort(rows, by_patient) for name, rows in frames.items()}


@pytest.mark.parametrize("min_cell", [1, 5])
def test_pooled_figures_are_those_of_the_exported_model_on_the_test_rows(min_cell):
    frames = {f"s{n}": cohorts.frame(4000, n, intercept=n / 2 - 2) for n in range(3)}
    run, model = federate(cohorts.quick(evaluation=BY_SEX), as_cohorts(frames), min_cell)
    tests, exported = [], RiskModel(model)
    for name, rows in frames.items():
        rows = rows.iloc[split(cohorts.cohort(rows), cohorts.quick()).test]
        risks = pd.DataFrame(exported.predict_proba(rows, name), rows.index)
        label = (np.array(exported.predict(rows, name)) == "ill").astype(int)
        tests.append(risks.assign(site=name, y=rows.outcome, label=label, fold=0, sex=rows.sex))
    whole = pd.concat(tests)
    male = run.pooled.subgroups["sex"]["male"], whole[whole.sex == "male"]
    for group, rows in ((run.pooled.model, whole), male):
        assert group.sites == list(frames)
        assert figures.check_group(("model",), group, rows, run.study.classes) == 14
    assert 8 <= len(run.pooled.model.curves[0].calibration) <= 13


def test_nothing_but_the_scaling_is_fitted_or_chosen_on_test_rows(monkeypatch):
    monkeypatch.setattr(SiteData, "secret", "")  # so that both runs draw alike
    sites, study = as_cohorts(cohorts.frames(), by_patient=True), cohorts.study(test_fraction=0.2)
    run, model = federate(study, sites)
    for name, cohort in sites.items():  # its test patients swap their features
        test, order = split(cohort, study).test, np.arange(len(cohort.outcomes))
        order[test] = test[::-1]
        sites[name] = replace(cohort, columns={n: v[order] for n, v in cohort.columns.items()})
    other, other_model = federate(study, sites)
    np.testing.assert_allclose(other_model.weights, model.weights, atol=1e-5)
    assert [one.loss for one in other.trials] == pytest.approx([one.loss for one in run.trials])
    assert other.within_site_auroc < run.within_site_auroc - 0.1
    assert sum(trial.chosen for trial in run.trials) == 1 and 16 <= len(run.trials) <= 32


def test_the_default_finds_an_interaction_among_noise_and_gives_true_risks():
    random = np.random.default_rng(0)
    x = random.standard_normal((12, 9000))
    true = expit(1.5 * x[0] * x[1] + np.repeat([-3.5, -2.5, -1.5], 3000))
    y = (random.random(9000) < true).astype(np.intp)
    parts = {f"s{n}": slice(3000 * n, 3000 * (n + 1)) for n in range(3)}
    sites = {s: Cohort({f"x{i}": x[i, p] for i in range(12)}, y[p]) for s, p in parts.items()}
    study = cohorts.study(
        features={f"x{i}": {"type": "number"} for i in range(12)},
        evaluation={"local_baseline": False},
    )
    run, model = federate(study, sites)
    assert run.settings.hidden and run.settings.imbalance == "balanced-mixup"
    assert sorted(run.importance, key=run.importance.get)[-2:] in (["x0", "x1"], ["x1", "x0"])
    for name, part in parts.items():
        errors = model.predict(sites[name].columns, name)[0][1] - true[part]
        assert (errors**2).mean() < 0.2 * true[part].var()  # it explains most of the true risk
    everyone = {f"x{i}": x[i] for i in range(12)}
    assert model.predict(everyone)[0][1].mean() == pytest.approx(y.mean(), rel=0.05)


def test_a_site_with_few_events_leans_toward_the_federations_threshold():
    random = np.random.default_rng(0)
    scores = np.stack([np.zeros(400), random.normal(0, 0.2, 400)])
    outcome, risk = Classes(("well", "ill")), expit(random.normal(-2, 2, 10_000))
    wide = outcome.spreads(np.stack([1 - risk, risk]), Threshold())
    plain = outcome.uncalibrated(Threshold())

    def pull(events):
        y = (np.arange(400) < events).astype(np.intp)
        own, shrunk = (
            outcome.calibrate_at_site(y, scores, plain, h, Threshold()) for h in ((), wide)
        )
        return np.diff(log_odds(np.array([own.thresholds[1], shrunk.thresholds[1]])))[0]

    assert pull(4) > 4 * pull(100) > 0


def test_a_few_patients_do_not_move_a_sites_risks_but_many_do():
    frames = {"a": cohorts.frame(4000, intercept=-4), "tiny": cohorts.frame(12, 1)}
    frames["tiny"]["outcome"], frames["common"] = 0, cohorts.frame(400, 7, intercept=2)
    model = RiskModel(federate(cohorts.quick(), as_cohorts(frames))[1])
    risk = {name: model.predict_proba(rows, name)[:, 1].mean() for name, rows in frames.items()}
    assert risk["tiny"] > 0.5 * model.predict_proba(frames["tiny"])[:, 1].mean()
    assert risk["common"] == pytest.approx(frames["common"].outcome.mean(), abs=0.02)


def test_a_category_of_many_meaningless_values_costs_little():
    values, random = [f"v{n}" for n in range(150)], np.random.default_rng(0)
    frames = {"a": cohorts.frame(500), "b": cohorts.frame(500, 1), "new": cohorts.frame(9000, 2)}
    sites = as_cohorts(frames)
    for cohort in sites.values():
        cohort.columns["code"] = random.integers(150, size=len(cohort.outcomes)).astype(float)
    new, areas = sites.pop("new"), []
    for more in ({}, {"code": {"type": "category", "values": values}}):
        study = cohorts.study(
            features=cohorts.FEATURES | more, evaluation={"local_baseline": False}
        )
        areas.append(
            sk.roc_auc_score(new.outcomes, federate(study, sites)[1].predict(new.columns)[0][1])
        )
    assert areas[1] > areas[0] - 0.01


def test_stated_thresholds_are_used():
    sites = cohorts.cohorts({"a": 5000, "b": 5000})
    run, _ = federate(cohorts.quick({"threshold": {"risk": 0.07}}), sites)
    assert {site.threshold for site in run.sites.values()} == {0.07}
    study = cohorts.study(training={"threshold": {"sensitivity": 0.9}, "hidden": []})
    unseen = cohorts.frame(50_000, 9)
    labels = RiskModel(federate(study, sites)[1]).predict(unseen, "a")
    assert sk.recall_score(unseen.outcome, np.array(labels) == "ill") == pytest.approx(
        0.9, abs=0.02
    )


@pytest.mark.parametrize("study", [cohorts.study(), cohorts.quick({"calibrate": False})])
def test_sites_with_one_class_or_one_row_train_and_their_nulls_have_reasons(study):
    frames = cohorts.frames({"a": 200, "well": 60, "single": 1})
    frames["well"]["outcome"] = 0
    run, _ = federate(study, as_cohorts(frames))
    assert run.sites["well"].metrics.auroc is None and run.sites["well"].metrics.accuracy > 0
    assert "all of one class" in run.sites["well"].metrics.reasons["auroc"]
    assert ("one class" if study.folds else "no test rows") in run.sites["single"].metrics.reasons[
        "auroc"
    ]
    assert "Summary" in report.render(run, [])


def test_without_test_rows_every_row_trains():
    run, _ = federate(cohorts.quick(test_fraction=0), cohorts.cohorts())
    north = run.sites["north"]
    assert (north.training_rows, north.metrics.auroc, run.pooled.model.rows) == (300, None, 0)
    assert "has not been tested" in report.render(run, [])


def test_a_constant_model_says_so():
    run, _ = federate(cohorts.quick({"sparsity": 10}), cohorts.cohorts())
    assert run.notices[-1].code == "constant-model"
    assert '<p class="alert">THE MODEL IS CONSTANT' in report.render(run, [])


def test_the_profile_flags_units_empty_columns_and_leaks():
    frames = cohorts.frames({"a": 200, "mmol": 200, "zeros": 200, "leak": 200, "e": 200})
    frames["mmol"]["chol"] /= 38.67
    frames["zeros"]["chol"], frames["zeros"]["smoker"] = 0, np.nan
    frames["leak"]["smoker"] = frames["leak"].outcome
    frames["leak"]["age"] = 40 + 30 * frames["leak"].outcome + np.arange(200) % 20
    run, _ = federate(cohorts.quick(), as_cohorts(frames), min_cell=5)
    assert [one.code for one in run.notices] == [
        *("equals-outcome", "equals-outcome", "other-unit", "constant-column", "empty-column")
    ]
    assert [re.match(r'\w+: "\w+" \w+ \w+', flag)[0] for flag in run.warnings] == [
        'leak: "age" nearly equals',
        'leak: "smoker" nearly equals',
        'mmol: "chol" may be',
        'zeros: "chol" is constant',
        'zeros: "smoker" is empty',
    ]


def test_leave_one_site_out_models_never_see_their_site():
    frames = cohorts.frames({"a": 300, "b": 300, "contrary": 1500})
    frames["contrary"]["outcome"] = 1 - frames["contrary"].outcome
    study = cohorts.quick(evaluation={"leave_one_site_out": True})
    run, _ = federate(study, as_cohorts(frames))
    contrary = run.sites["contrary"].performance
    assert contrary.left_out.metrics.auroc < 0.3 < 0.7 < contrary.model.metrics.auroc
    assert run.model_sha256 == federate(cohorts.quick(), as_cohorts(frames))[0].model_sha256
    assert "Trained without the site" in report.render(run, [])


def test_names_stay_text_in_the_report_and_in_csv(tmp_path):
    attack = "<script>alert(1)</script>"
    target = {"column": "outcome", "classes": {attack: ["0"], "=1+1": ["1"]}}
    run, model = federate(cohorts.quick(name=attack, target=target), cohorts.cohorts())
    run.warnings.append(attack)
    run.sites[attack], run.importance[attack] = run.sites["north"], 1
    page = report.render(run, [])
    assert "<script" not in page and page.count("&lt;script&gt;") > 5
    assert not re.search(r"(src|href)=|url\(", page)  # it needs no other file
    cohorts.frame(50).to_csv(tmp_path / "rows.csv")
    RiskModel(model).write_csv(tmp_path / "rows.csv", None, out := io.BytesIO())
    assert set(pd.read_csv(io.BytesIO(out.getvalue())).label) == {attack, "'=1+1"}


@pytest.mark.parametrize("training", [{"hidden": []}, {"hidden": [], "scaling": "site-minmax"}])
@pytest.mark.parametrize("value", [99999999, -9999, 999])
@pytest.mark.slow
def test_one_wild_value_does_little_harm(training, value, monkeypatch):
    monkeypatch.setattr(SiteData, "secret", "")  # so that both runs draw alike
    features = cohorts.FEATURES | {"age": {"type": "number"}}
    study = cohorts.study(
        features=features,
        training=training,
        evaluation={"local_baseline": False},
        test_fraction=0.2,
    )
    frames = {
        n: rows.assign(outcome=rows.outcome * (rows.age > 50))
        for n, rows in cohorts.frames().items()
    }
    clean, _ = federate(study, as_cohorts(frames, True), min_cell=5)
    row = split(cohorts.cohort(frames["west"], True), study).training[0]
    frames["west"].loc[row, "age"] = value
    run, _ = federate(study, as_cohorts(frames, True), min_cell=5)
    assert run.within_site_auroc == pytest.approx(clean.within_site_auroc, abs=0.01)
    assert run.baseline[0].sd == pytest.approx(clean.baseline[0].sd, abs=0.1)
    assert run.warnings == clean.warnings


@pytest.mark.parametrize("min_cell", [1, 5])
def test_a_run_in_which_a_class_has_no_patients_fails(min_cell):
    well = {name: rows.assign(outcome=0) for name, rows in cohorts.frames().items()}
    with pytest.raises(RarefedError, match='No site has a patient of class "ill"'):
        federate(cohorts.quick(), as_cohorts(well), min_cell)
    well["west"].loc[:1, "outcome"] = 1  # so few that the site withholds its counts
    assert federate(cohorts.quick(), as_cohorts(well), min_cell)[0].state == "finished"
    target = {"column": "outcome", "classes": {"well": [0], "ill": [1], "dead": [2]}}
    with pytest.raises(RarefedError, match='class "dead", so'):
        federate(cohorts.quick(target=target), as_cohorts(well), min_cell)
