"""Parquet, SAS, SPSS and Stata."""

import lzma
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from rarefed_node.data.cohort import Cohort
from rarefed_node.data.draft import draft
from rarefed_node.data.numbers import compact
from rarefed_node.data.problems import DataError
from rarefed_node.site_file import SiteFile
from tests.support import cohorts

nan = np.nan
ROWS = {
    "age": [61, 47],
    "chol": [200.5, None],
    "smoker": [1, 0],
    "sex": ["male", None],
    "outcome": [0, 1],
}
EXPECTED = [[61, 47], [200.5, nan], [1, 0], [1, nan], [0, 1]]


def read(path, study=None, **site):
    cohort = Cohort.load(SiteFile(source=path, **site), study or cohorts.study())
    return [*cohort.columns.values(), cohort.outcomes]


@pytest.mark.parametrize(
    "changes",
    [
        {"seen": pa.array([1, 1_700_000_000_000_000_001], pa.timestamp("ns"))},
        {
            "sex": pa.array(ROWS["sex"], pa.string_view()),
            "note": pa.array([None, "x"], pa.string_view()),
        },
        {"sex": pa.array(ROWS["sex"], pa.large_string()).dictionary_encode()},
        {"sex": pa.array([b"male", None]), "raw": [b"\xff", None], "codes": [[1], None]},
        {"outcome": pa.array([Decimal("0.0000"), Decimal("1.0000")], pa.decimal128(10, 4))},
        {"chol": pa.array([Decimal("200.500"), None], pa.decimal128(10, 3))},
        {"age": pa.array(np.float16(ROWS["age"])), "nothing": pa.nulls(2)},
    ],
    ids=range(7),
)
def test_parquet_of_any_types(tmp_path, changes):
    table = pa.table(changes | ROWS | changes)
    blank = pa.table([pa.nulls(1, one.type) for one in table.schema], schema=table.schema)
    pq.write_table(pa.concat_tables([table, blank]), path := tmp_path / "x.parquet")
    np.testing.assert_array_equal(read(path), EXPECTED)
    assert "age: {type: number}" in draft(SiteFile(source=path), "outcome", "x")


def test_a_folder_of_parquet_with_partitions(tmp_path):
    pq.write_to_dataset(pa.table(ROWS), folder := tmp_path / "rows", ["outcome", "sex"])
    (folder / "_SUCCESS").touch()
    np.testing.assert_array_equal(read(folder), EXPECTED)
    pq.write_table(pa.table(ROWS).drop_columns("chol"), folder / "more.parquet")
    with pytest.raises(DataError, match="its files have different columns"):
        read(folder)


WRITERS = {
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "sas7bdat": pyreadstat.write_sas7bdat,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_statistical_file_whole_and_cut_short(tmp_path, suffix):
    rows = pd.DataFrame(ROWS).fillna({"sex": ""})
    WRITERS[suffix](rows, path := tmp_path / f"x.{suffix.upper()}")
    np.testing.assert_array_equal(read(path), EXPECTED)
    WRITERS[suffix](pd.concat([rows] * 2000), path)
    path.write_bytes(path.read_bytes()[:50_001])
    with pytest.raises(DataError, match="cut short"):
        read(path)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_decide_and_declared_codes_are_gaps(tmp_path, suffix):
    refused = 999.0 if suffix == "sav" else "a"
    rows = pd.DataFrame(
        {
            "age": [61.0, 47, 99, 50],
            "chol": [200, refused, None, 180],
            "smoker": [1.0, 2, 3, 2],  # the codes alone would say the opposite
            "sex": [1.0, 2, 2, 1],
            "outcome": [1.0, 0, 1, 0],
        }
    )
    labels = {
        "age": {99: "Unknown"},
        "smoker": {1: "No", 2: "Yes", 3: "Unknown"},
        "sex": {1: "Male", 2: "Female"},
        "outcome": {0: "Discharged", 1: "Ill"},
    }
    declared = {"missing_user_values": {"chol": ["a"]}}
    if suffix == "sav":
        declared = {"missing_ranges": {"chol": [{"lo": 900, "hi": 999}]}}
    WRITERS[suffix](
        rows, path := tmp_path / f"x.{suffix}", variable_value_labels=labels, **declared
    )
    expected = [[61, 47, nan, 50], [200, nan, 7, 180], [0, 1, nan, 1], [1, 0, 0, 1], [1, 0, 1, 0]]
    np.testing.assert_array_equal(read(path, columns={"chol": {"values": {"": 7}}}), expected)
    text = draft(SiteFile(source=path), "outcome", "x")
    assert "sex: {type: category, values: [Female, Male]}" in text
    assert "smoker: {type: boolean}" in text and "Discharged: [Discharged]" in text


def test_a_code_that_its_label_contradicts_is_not_guessed(tmp_path):
    rows = pd.DataFrame(ROWS).assign(sex="male", chol=[200.0, 999])
    labels = {"smoker": {0: "Not asked", 1: "Yes", 2: "No"}, "chol": {999: "Refused"}}
    pyreadstat.write_sav(rows, path := tmp_path / "x.sav", variable_value_labels=labels)
    with pytest.raises(DataError) as caught:
        read(path)
    assert [(fault.column, fault.rows) for fault in caught.value.faults] == [
        ("chol", [2]),
        ("smoker", [2]),
    ]
    stated = {"smoker": {"missing": ["Not asked"]}, "chol": {"missing": ["Refused"]}}
    np.testing.assert_array_equal(read(path, columns=stated)[1:3], [[200, nan], [1, nan]])


def test_sas_labels_come_from_the_catalog_beside_the_data(tmp_path):
    # Made with ReadStat, as pyreadstat writes no catalogs. Its format SEXF is 1 Male, 2 Female.
    packed = Path(__file__).with_name("formats.sas7bcat.xz").read_bytes()
    (tmp_path / "formats.sas7bcat").write_bytes(lzma.decompress(packed))
    rows, path = pd.DataFrame(ROWS).assign(sex=[1.0, 2.0]), tmp_path / "x.sas7bdat"
    pyreadstat.write_sas7bdat(rows, path, variable_format={"sex": "SEXF"})
    assert read(path)[3].tolist() == [1, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("other", [1.5, 2.0**40 + 1])
def test_the_missing_value_of_r_is_a_gap_like_any_other(other):
    missing = np.array([0x7FF00000000007A2], np.uint64).view(np.float64)
    np.testing.assert_array_equal(compact(np.concatenate([[other], missing])), [other, nan])
