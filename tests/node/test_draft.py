"""A draft is a study that loads, keeps every patient and leaves identifiers out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarefed_node.control.check import check, plan_for
from rarefed_node.data.draft import draft
from rarefed_node.site_file import SiteFile
from rarefed_shared import documents
from rarefed_shared.study import Study
from tests.support import cohorts


def drafted(folder, rows, target="outcome", **site):
    rows.to_csv(folder / "rows.csv", index=False)
    file = SiteFile(source=folder / "rows.csv", **site)
    text = draft(file, target, "rows")
    study = documents.parse(Study, text.encode(), "the draft")
    return study, check(file, plan_for(study)), text


def test_a_draft_is_a_study_that_fits_and_leaves_identifiers_out(tmp_path):
    rows = cohorts.frame(80).rename(columns={"mrn": "Chart"})
    rows["PatientID"], rows["seen"], rows["stage: #1"] = 7, "2020-01-02", ["no", "None"] * 40
    rows.to_csv(table := tmp_path / "rows.csv", sep=";", decimal=",")
    text = draft(SiteFile(source=table), "outcome", "rows")
    study = documents.parse(Study, text.encode(), "draft")
    types = {name: feature.type for name, feature in study.features.items()}
    assert types.items() >= {name: one["type"] for name, one in cohorts.FEATURES.items()}.items()
    assert "# Chart: left out, likely an identifier" in text and "# PatientID: left out" in text
    assert "P0-1" not in text and "# seen: left out, a date" in text
    assert check(SiteFile(source=table), plan_for(study)).ok


@pytest.mark.parametrize("healthy", ["None", "-"])
@pytest.mark.parametrize("others", [["Infection"], ["Infection", "Bleeding"]])
def test_none_is_a_class_and_a_dash_a_value(tmp_path, healthy, others):
    rows = cohorts.frame(90).assign(
        outcome=np.resize([healthy, *others], 90),
        receptor=np.resize(["+", "-"], 90),
        protein=np.resize(["-", "1+", "2+"], 90),
        group=np.resize(["≥65", "f"], 90),
        diabetes=np.resize(["yes", "no", "-"], 90),
    )
    study, found, _ = drafted(tmp_path, rows)
    assert set(study.classes) == {healthy, *others} and (others[1:] or study.classes[-1] != healthy)
    assert (found.ok, found.rows, found.without_outcome) == (True, 90, 0)
    values = {name: set(one.values) for name, one in study.features.items()}
    assert values["receptor"] == {"+", "-"} and values["protein"] == {"-", "1+", "2+"}
    assert values["group"] == {"≥65", "f"} and study.features["diabetes"].type == "boolean"


def test_a_box_that_is_ticked_or_empty(tmp_path):
    rows = cohorts.frame(60)
    ticked = rows.assign(**{n: rows[n].map({1: "Y"}) for n in ("outcome", "smoker")})
    study, found, text = drafted(tmp_path, ticked)
    assert text.count('`values: {"": no}`') == 2 and not found.ok
    assert study.features["smoker"].type == "boolean"
    rules = {name: {"values": {"": "no"}} for name in ("outcome", "smoker")}
    _, found, text = drafted(tmp_path, ticked, columns=rules)
    assert found.class_counts == {"no": 60 - rows.outcome.sum(), "Y": rows.outcome.sum()}
    assert found.ok and "empty cell" not in text


def test_a_draft_uses_the_site_files_names_and_codes(tmp_path):
    rows = cohorts.frame(60).rename(columns={"sex": "Geschlecht", "outcome": "Tod"})
    rows["Geschlecht"] = np.resize([1, 2, 9], 60)
    sex = {"from": "Geschlecht", "values": {1: "male", 2: "female"}, "missing": [9]}
    study, found, _ = drafted(tmp_path, rows, columns={"sex": sex, "outcome": {"from": "Tod"}})
    assert found.ok and study.features["sex"].values == ("female", "male")
    assert list(study.features) == ["age", "chol", "smoker", "sex"]


def test_measurements_stay_and_repeated_identifiers_go(tmp_path):
    random, rows = np.random.default_rng(0), cohorts.frame(100)
    twice = np.repeat(np.arange(50), 2)
    rows = rows.assign(
        sodium=np.where(
            rows.index % 5, random.normal(140, 4, 100).round(1).astype(str), "Not done"
        ),
        platelets=[f"{n:,}" for n in random.integers(100_000, 400_000, 100)],
        lipid=random.integers(100, 250, 100),
        encounterid=twice % 7,
        Fall=700_000 + 13 * random.permutation(twice),
        pid=1000 + 37 * random.permutation(twice),
        line=twice + 1,
    )
    study, _, _ = drafted(tmp_path, rows)
    assert study.features.keys() - cohorts.FEATURES.keys() == {"sodium", "platelets", "lipid"}
    assert study.features["sodium"].type == "number"


AWKWARD = [
    "Complete?",
    "complete?",
    "a_b",
    "a b",
    "null",
    "~",
    "<<",
    "a: b",
    "#",
    "x\ny",
    "é" * 300,
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([*AWKWARD, "Outcome", "age"]), max_size=6),
    st.lists(st.sampled_from([*AWKWARD, "1", "1.0", "-", '2"', "\x07"]), min_size=2, max_size=4),
)
def test_any_names_and_values_give_a_study_that_loads_and_fits(tmp_path_factory, names, values):
    rows = cohorts.frame(30)
    for name in names:
        rows.insert(1, name, np.resize(values, 30), allow_duplicates=True)
    study, found, _ = drafted(tmp_path_factory.mktemp("draft"), rows)
    assert "chol" in study.features and (found.problems, found.rows) == ([], 30)
