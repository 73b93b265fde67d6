"""Formulas, criteria and given models aimed at one patient, on nodes under the default policy."""

import numpy as np
import pytest

from rarefed_aggregator.run import given
from rarefed_shared.study import Study
from tests.support import cohorts, studies
from tests.support.figures import DEFAULT_POLICY
from tests.support.studies import QUICK, finish

CHOL = 333.0  # of the one patient who is over 100


@pytest.fixture
def tables():
    tables = studies.frames({"north": 300, "south": 260})
    tables["north"].loc[0, ["age", "chol", "outcome"]] = 104, CHOL, 1
    north = tables["north"]
    north.loc[north.age == 81, "age"] = 79
    north.loc[1, ["age", "chol"]] = 81, CHOL  # and the one who is 81
    tables["south"].loc[tables["south"].age == 81, "age"] = 79
    return tables


def described(world, **formulas):
    features = {name: {"type": "number", "formula": one} for name, one in formulas.items()}
    run = finish(world, cohorts.study(goal="describe", features=cohorts.FEATURES | features))
    sums = {line.feature: (line.mean or 0) * run.flow.screened for line in run.baseline}
    return sums, {one.feature: one for one in run.description.columns}


@pytest.mark.parametrize(
    "selector",
    ["(age > 102)", "logistic(50 * (age - 102))", "(max(age, 103) - 103)", "exp(age - 104)"],
)
def test_a_derived_column_does_not_give_one_patients_value(tmp_path, tables, selector):
    formula = f"age + {selector} * (0 if missing(chol) else chol) / 100"
    for policy, shows in ((studies.OPEN_POLICY, True), (DEFAULT_POLICY, False)):
        sums, lines = described(studies.world(tmp_path / str(shows), tables, policy), aimed=formula)
        assert (abs(100 * (sums["aimed"] - sums["age"]) - CHOL) < 1) == shows
        assert (lines["aimed"].sites == 2) == shows


def test_two_conditions_that_differ_by_one_patient(tmp_path, tables):
    over = "(age > {}) * (0 if missing(chol) else chol)".format
    sums, _ = described(
        studies.world(tmp_path / "open", tables, studies.OPEN_POLICY), a=over(80), b=over(81)
    )
    assert sums["a"] - sums["b"] == pytest.approx(CHOL, abs=0.1)
    sums, _ = described(studies.world(tmp_path / "one run", tables), a=over(80), b=over(81))
    assert abs(sums["a"] - sums["b"] - CHOL) > 1

    world = studies.world(tmp_path / "two runs", tables)
    first, second, third = (described(world, a=over(age)) for age in (80, 81, 81))
    assert abs(first[0]["a"] - second[0]["a"] - CHOL) > 1 and second == third
    assert (first[1]["a"].sites, second[1]["a"].sites) == (2, 1)
    assert described(world, a=over(80)) == first


def test_a_given_model_that_singles_a_patient_out_is_withheld(tmp_path, tables):
    world = studies.world(tmp_path, tables)
    aimed = {"formula": "0.001 * age + (chol / 1000 if age > 102 else 0)"}
    run = finish(world, cohorts.study(goal="validate", model=aimed))
    assert run.pooled.model.sites == ["south"] and run.sites["north"].threshold is None
    assert all(group.rows is None for _, group in run.sites["north"].performance.groups())

    run = finish(world, cohorts.study(training=QUICK, evaluation={"compare": {"aimed": aimed}}))
    north = run.sites["north"].performance
    assert north.model.rows == 300 and run.pooled.model.sites == ["north", "south"]
    assert north.comparisons["aimed"].rows is north.comparisons["aimed"].difference is None
    assert run.comparisons["aimed"].sites == ["south"]


def test_sites_with_few_patients_under_a_term_enter_together(tmp_path):
    tables = studies.frames(dict.fromkeys("abc", 100))
    for rows in tables.values():
        rows["smoker"] = (rows.index < 2).astype(int)
    model = {"formula": "logistic(-4 + 0.05 * age + smoker)"}
    run = finish(studies.world(tmp_path, tables), cohorts.study(goal="validate", model=model))
    assert run.pooled.model.rows == 300
    assert all(site.metrics.auroc is None for site in run.sites.values())


def test_a_criterion_that_excludes_one_patient_shows_neither_count_nor_class(tmp_path, tables):
    world = studies.world(tmp_path, tables)
    before = finish(world, cohorts.study(goal="describe")).sites["north"].class_counts
    run = finish(world, cohorts.study(goal="describe", include=["age <= 102"]))
    after = run.sites["north"].class_counts
    assert all(before[name] - after[name] >= 5 for name in before)
    assert after["ill"] / sum(after.values()) == pytest.approx(before["ill"] / 300, abs=0.03)
    assert run.sites["north"].excluded is None and run.flow.steps[0].excluded in (0, 5)
    assert run.sites["south"].rows == 260


def test_counts_of_excluded_and_of_test_rows_do_not_differ_by_one(tmp_path, tables):
    world = studies.world(tmp_path / "criteria", tables)
    runs = [
        finish(world, cohorts.study(goal="describe", include=[f"age <= {n}"])) for n in (80, 81)
    ]
    assert runs[0].sites["north"].excluded and runs[1].sites["north"].excluded is None
    assert runs[0].sites["north"].rows == runs[1].sites["north"].rows

    world = studies.world(tmp_path / "tests", tables)
    tested = [
        finish(
            world, cohorts.quick(evaluation={"test_when": f"age > {n}", "local_baseline": False})
        )
        .sites["north"]
        .test_rows
        for n in (81, 80, 102)
    ]
    assert tested == [(tables["north"].age > 81).sum()] * 2 + [0]


def test_an_approval_shows_every_formula_and_is_needed_without_rounds(tmp_path, tables):
    world = studies.world(tmp_path, tables, DEFAULT_POLICY | {"approval": "manual"})
    keys = {"columns": studies.COLUMNS | studies.BMI, "include": ["age >=\n18"]}
    world.begin(cohorts.study(goal="validate", model={"formula": "logistic(bmi / 9 - 4)"}, **keys))
    assert world.ask("north").frame.hold.code == "approval"
    ((_, asked),) = world.states["north"].approvals.newest(0, 5)
    text = "\n".join(asked.summary)
    assert all(one in text for one in ("age >= 18", "bmi as: weight / (", "logistic(bmi / 9 - 4)"))
    assert "weights" not in text and "Trains" not in text


@pytest.mark.parametrize("forged", ["weights", "card", "signatures"])
def test_a_node_scores_no_model_but_the_signed_one(tmp_path, tables, forged):
    world = studies.world(tmp_path, tables)
    run = finish(world, cohorts.quick())
    study, model, weights = world.finished()
    if forged == "weights":
        weights = weights + np.float32(0.01)
    elif forged == "card":
        model = model.model_copy(update={"card": model.card.model_copy(update={"widths": (6, 2)})})
    else:
        model = model.model_copy(update={"signatures": {}})
    validating = Study(name="v", goal="validate", model={"run": run.id})
    run = world.begin(validating, earlier=[given.Earlier(study, model, weights)]).advance()
    assert run.error_code == "tampering" and "signed" in run.error
