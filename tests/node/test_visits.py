"""Exports with several rows for a patient, as REDCap writes them."""

import io

import numpy as np
import pandas as pd
import pytest

from rarefed import RiskModel
from rarefed.simulation.in_process import federate
from rarefed_node.control.check import check, plan_for
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.draft import draft
from rarefed_node.data.problems import DataError
from rarefed_node.site_file import SiteFile
from tests.support import cohorts

nan = np.nan
RAW = """record_id,redcap_event_name,redcap_repeat_instrument,age,chol,smoker,sex,outcome
1,baseline_arm_1,,70,200,1,male,
2,baseline_arm_1,,82,,0,female,
1,day30_arm_1,,,180,,,0
2,day30_arm_1,labs,,210,,,
2,day30_arm_1,,,,,,1
3,baseline_arm_1,,50,190,0,male,
"""
LABELS = (
    RAW.replace(
        "record_id,redcap_event_name,redcap_repeat_instrument",
        "Record ID,Event Name,Repeat Instrument",
    )
    .replace("baseline_arm_1", "Baseline")
    .replace(",1,male", ",Checked,Male")
    .replace(",0,female", ",Unchecked,Female")
)


def load(folder, content, **site):
    (folder / "rows.csv").write_text(content)
    return Cohort.load(SiteFile(source=folder / "rows.csv", **site), cohorts.study())


@pytest.mark.parametrize(("content", "key"), [(RAW, "record_id"), (LABELS, "Record ID")])
def test_the_message_leads_to_one_row_for_each_patient(tmp_path, content, key):
    with pytest.raises(DataError, match=f"`one_row_per: {key}`"):
        load(tmp_path, content)
    assert f"`one_row_per: {key}`" in draft(SiteFile(source=tmp_path / "rows.csv"), "outcome", "x")
    with pytest.raises(DataError, match=r'"chol": some patients have different.*rows 2, 4\)'):
        load(tmp_path, content, one_row_per=key)
    baseline = "baseline_arm_1" if content == RAW else "baseline"
    for rule, chol in [
        ({"take": "first"}, [200, 210]),
        ({"take": "last"}, [180, 210]),
        ({"take": "lowest"}, [180, 210]),
        ({"take": "highest"}, [200, 210]),
        ({"visit": baseline}, [200, nan]),
    ]:
        cohort = load(tmp_path, content, one_row_per=key, columns={"chol": rule})
        np.testing.assert_array_equal(
            list(cohort.columns.values()), [[70, 82], chol, [1, 0], [1, 0]]
        )
        assert (cohort.outcomes.tolist(), cohort.without_outcome) == ([0, 1], 1)
    with pytest.raises(DataError, match="no row is of the visit"):
        load(tmp_path, content, one_row_per=key, columns={"chol": {"visit": "week 9"}})


def test_any_table_whose_features_and_outcome_never_meet_is_refused(tmp_path):
    content = RAW.replace("redcap_", "")
    with pytest.raises(
        DataError, match=r'"age": it has values only in rows.*one_row_per: record_id'
    ):
        load(tmp_path, content, patient_id="record_id")
    rules = {"chol": {"visit": "day30_arm_1"}}
    cohort = load(
        tmp_path, content, one_row_per="record_id", visit_column="event_name", columns=rules
    )
    assert cohort.columns["chol"].tolist() == [180, 210]


def test_empty_means_no_only_once_the_rows_are_gathered(tmp_path):
    rules = {"chol": {"take": "first"}, "outcome": {"values": {"": "no"}}}
    assert load(tmp_path, RAW, one_row_per="record_id", columns=rules).outcomes.tolist() == [
        0,
        1,
        0,
    ]
    file = SiteFile(source=tmp_path / "rows.csv", one_row_per="record_id", columns=rules)
    found = check(file, plan_for(cohorts.study()))
    assert (found.rows, found.gathered_rows) == (3, 3)
    study = cohorts.study(features={"record_id": {"type": "number"}})
    assert "patient identifier" in check(file, plan_for(study)).problems[0]


def test_each_row_gets_its_patients_risk(tmp_path):
    model = RiskModel(federate(cohorts.quick(), cohorts.cohorts())[1])
    (tmp_path / "rows.csv").write_text(RAW)
    site = "source: rows.csv\none_row_per: record_id\ncolumns: {chol: {take: first}}"
    (tmp_path / "site.yaml").write_text(site)
    model.write_csv(tmp_path / "site.yaml", None, out := io.BytesIO(), ["record_id"])
    printed = pd.read_csv(io.BytesIO(out.getvalue()))
    patients = pd.read_csv(io.StringIO(RAW)).groupby("record_id").first()
    expected = model.predict_proba(patients)[:, 1][printed.record_id - 1]
    assert printed.record_id.tolist() == [1, 2, 1, 2, 2, 3]
    np.testing.assert_allclose(printed.risk, expected, atol=1e-6)
