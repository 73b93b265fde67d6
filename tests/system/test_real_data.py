"""Public data sets, through the command."""

import json

import numpy as np
import pandas as pd
import pytest

from rarefed import RiskModel
from rarefed.paper import cohorts, experiments
from rarefed.simulation.in_process import federate
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.draft import draft
from rarefed_node.site_file import SiteFile
from rarefed_shared import documents
from rarefed_shared.study import Study
from tests.benchmarks import pooling
from tests.support import real_data
from tests.support.processes import rarefed


def test_the_stroke_trials_largest_countries(tmp_path):
    real_data.stroke_table(min_rows=700).to_csv(tmp_path / "ist.csv", index=False)
    study, table = real_data.EXAMPLES / "stroke-trial.yaml", ("--table", tmp_path / "ist.csv")
    done = rarefed(
        "simulate", study, *table, "--site-column", "COUNTRY", "--out", tmp_path, "--json"
    )
    run = json.loads(done.stdout)
    print(list(run["sites"]), run["within_site_auroc"])
    assert run["within_site_auroc"] >= 0.78
    assert 0.9 < run["pooled"]["model"]["metrics"]["observed_expected"] < 1.1


def test_eight_useful_columns_in_a_thousand_are_found_as_by_a_pooled_lasso():
    splits = [pooling.default("wide", seed) | pooling.rivals("wide", seed) for seed in (0, 1)]
    assert np.mean([one["default"][0] - one["lasso"][0] for one in splits]) > -0.01


def test_three_class_thyroid(tmp_path):
    run, model = federate(*real_data.thyroid(tmp_path, classes=3))
    assert run.pooled.model.metrics.macro_f1 >= 0.85
    _, rows = real_data.thyroid_table(3)
    assert RiskModel(model).predict_proba(rows).sum(axis=1) == pytest.approx(np.ones(7200))


@pytest.mark.parametrize(
    ("name", "target", "shape"),
    [
        ("biolincc_names.csv", "MI_FCHD", (3234, 11)),
        ("bom_semicolon_words.csv", "TenYearCHD", (3656, 14)),
        ("framingham.xlsx", "TenYearCHD", (4238, 15)),
        ("semicolon_decimal_comma.csv", "TenYearCHD", (4183, 14)),
        ("trailing_semicolons.csv", "TenYearCHD", (4238, 15)),
        ("yes_no_mf.csv", "TenYearCHD", (3390, 15)),
    ],
)
def test_files_from_the_wild_train_from_their_own_draft(name, target, shape):
    site = SiteFile(source=real_data.folder("wild") / name)
    text = draft(site, target, "wild") + "training: {hidden: []}\n"
    study = documents.parse(Study, text.encode(), "the draft")
    cohort = Cohort.load(site, study)
    assert (len(cohort.outcomes), len(study.features)) == shape
    assert federate(study, {"site": cohort})[0].within_site_auroc > 0.65


def test_the_paper_command_and_its_cohorts_through_the_real_services(tmp_path):
    done = rarefed("paper", "--data", real_data.folder("paper"), "--seeds", 2, "--out", tmp_path)
    assert "(59.1)" in done.stdout and all(
        (tmp_path / f"figure{n}.png").exists() for n in (2, 3, 4)
    )
    results = pd.read_csv(tmp_path / "results.csv").set_index(["recipe", "setting", "site", "seed"])
    assert len(results) == 9 * 4 * 2 and results.macro_f1.between(0, 1).all()

    folder = tmp_path / "cohorts"
    sizes = {"framingham": 4240, "cleveland": 282, "long-beach": 200, "switzerland": 123}
    sites = [f"--site={name}={folder / name}.yaml" for name in sizes]
    run = json.loads(
        rarefed("simulate", folder / "study.yaml", *sites, "--out", tmp_path, "--json").stdout
    )
    for name, rows in sizes.items():
        expected = results.loss["paper-balanced-mixup", "federated", name, 0]
        assert (run["sites"][name]["rows"], run["sites"][name]["metrics"]["loss"]) == (
            rows,
            pytest.approx(expected),
        )


def test_the_demos_table_has_each_hospitals_own_patients():
    sizes = pd.read_csv(real_data.heart_table()).dataset.value_counts().to_dict()
    assert sizes == {"Cleveland": 303, "Hungary": 294, "VA Long Beach": 200, "Switzerland": 123}


def test_balanced_mixup_beats_the_papers_other_methods_on_its_cohorts(tmp_path):
    """The paper's main claim. It is 7 points over 20 splits; broken mixing gains none."""
    cohorts.write(real_data.folder("paper"), tmp_path, cleaned=False)
    rows, means = experiments.load(tmp_path), {}
    for recipe in experiments.PAPER_RECIPES:
        fixed = cohorts.STUDY.model_dump() | {
            "recipe": recipe,
            "evaluation": {"local_baseline": False},
        }
        runs = [federate(Study(**fixed | {"seed": seed}), rows)[0] for seed in range(8)]
        means[recipe] = np.mean([s.metrics.macro_f1 for run in runs for s in run.sites.values()])
    best = means.pop("paper-balanced-mixup")
    assert best > 0.52 and best > max(means.values()) + 0.05, (best, means)
