"""Files as people save them give the clean file's rows, or a message that names the cause."""

import gzip
import sqlite3

import numpy as np
import pandas as pd
import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefed_node.control.check import check
from rarefed_node.data import text as text_files
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.draft import draft
from rarefed_node.data.problems import DataError, NotNowError
from rarefed_node.data.split import split
from rarefed_node.site_file import SiteFile
from rarefed_shared import documents
from rarefed_shared.study import Study
from tests.support import cohorts, postgres

STUDY = cohorts.study(
    features={
        "age": {"type": "number", "range": [18, 110]},
        "total chol": {"type": "number"},
        "smoker": {"type": "boolean"},
        "clinic": {"type": "category", "values": ["Genève", "None", "Zürich"]},
    }
)
CLEAN = """age,total chol,smoker,clinic,outcome
61,212.5,1,Genève,0
47,,0,None,1
80,1190.25,,Zürich,0
"""
EXPECTED = [[61, 47, 80], [212.5, np.nan, 1190.25], [1, 0, np.nan], [0, 1, 2]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def load(tmp_path, content, name="rows.csv", study=STUDY, **site):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Cohort.load(SiteFile(source=tmp_path / name, **site), study)


def assert_clean(cohort):
    np.testing.assert_array_equal(list(cohort.columns.values()), EXPECTED)
    assert (cohort.labels.tolist(), cohort.without_outcome) == ([0, 1, 0], 0)


def each_line(change, text=CLEAN):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": CLEAN.replace("212.5", '"212,5"').replace("1190.25", '"1190,25"'),
    "thousands": CLEAN.replace("1190.25", '"1,190.25"'),
    "german thousands": SEMICOLONS.replace("1190,25", "1.190,25"),
    "french thousands": SEMICOLONS.replace("1190,25", "1\u202f190,25"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("è", "e\u0300"),
    "cr": CLEAN.replace("\n", "\r"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.strip(),
    "title": 'Export of "age, outcome"\nWard 3,,,,\n\n' + CLEAN,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "a rule under the header": CLEAN.replace("\n", "\n---,-,,-,-\n", 1),
    "index column": each_line(lambda n, line: f"{n or ''},{line}"),
    "reordered": each_line(lambda _, line: ",".join(line.split(",")[::-1])),
    "free text": each_line(lambda n, line: line + (',"a, b\nc ""d"""' if n else ",note")),
    "trailing commas": each_line(lambda n, line: line + ",," * bool(n)),
    "trailing semicolons": each_line(lambda n, line: line + ";" * (9 - n) + "a note" * (n == 2)),
    "case and spaces": CLEAN.upper().replace(",", " , ").replace("TOTAL CHOL", "Total_Chol"),
    "words": CLEAN.replace(",1,", ",Yes,").replace(",0,", ",FALSE,").replace(",1\n", ",yes\n"),
    "floats": CLEAN.replace(",1,", ",1.0,").replace(",0\n", ",0.0\n").replace("61", "6.1E+01"),
    **{
        f"gap {gap}": CLEAN.replace(",,", f",{gap},")
        for gap in ["NA", "n/a", "NULL", "nan", "?", ".", "-", "#N/A"]
    },
}


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large file is read in pieces, with its plain numbers parsed early. It must not matter."""
    if request.param == "large":
        monkeypatch.setattr(text_files, "_LARGE_BYTES", 0)
        monkeypatch.setattr(text_files, "_PIECE_BYTES", 20)


def test_large_numbers_keep_their_last_digits_and_a_range_includes_its_ends(tmp_path, size):
    features = {"big": {"type": "number"}, "small": {"type": "number", "range": [0.1, 0.3]}}
    rows = "big,small,outcome\n0.7,0.1,0\n0.7,0.2,0\n0.7,0.3,0\n1000000001.5,0.3,1\n"
    cohort = load(tmp_path, rows, study=cohorts.study(features=features))
    assert cohort.columns["big"].tolist() == [np.float32(0.7)] * 3 + [1000000001.5]
    assert not cohort.out_of_range


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it(tmp_path, how, size):
    assert_clean(load(tmp_path, SAVED[how]))


def table():
    columns = dict(zip(STUDY.features, EXPECTED, strict=True))
    return pd.DataFrame(columns | {"clinic": ["Genève", "None", "Zürich"], "outcome": [0, 1, 0]})


def test_gzip_parquet_and_excel(tmp_path):
    assert_clean(load(tmp_path, gzip.compress(SAVED["tabs"].encode()), "rows.tsv.gz"))
    typed = table().astype({"smoker": "boolean", "clinic": "category"})
    assert_clean(load(tmp_path, typed.to_parquet(), "rows.parquet"))
    with pd.ExcelWriter(book := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"About": ["an export"]}).to_excel(writer, sheet_name="Read me")
        table().to_excel(writer, sheet_name="Rows", startrow=3, startcol=1, na_rep="n/a")
    assert_clean(Cohort.load(SiteFile(source=book), STUDY))
    with pd.ExcelWriter(book, mode="a") as writer:
        table().to_excel(writer, sheet_name="Copy")
    with pytest.raises(DataError, match="`sheet: NAME`"):
        Cohort.load(SiteFile(source=book), STUDY)
    assert_clean(Cohort.load(SiteFile(source=book, sheet="Copy"), STUDY))


def test_a_workbook_with_decimal_commas_typed_as_text(tmp_path):
    table().assign(age=[61, "47,0", 80]).to_excel(book := tmp_path / "book.xlsx")
    assert_clean(Cohort.load(SiteFile(source=book), STUDY))


def query(url, text="SELECT * FROM visits"):
    return Cohort.load(SiteFile(source={"url": url, "query": text}), STUDY)


def test_a_sqlite_query_cannot_write(tmp_path):
    with sqlite3.connect(tmp_path / "h.db") as connection:
        table().to_sql("visits", connection)
    url = f"sqlite:///{tmp_path / 'h.db'}"
    with pytest.raises(DataError, match="read-only"):
        query(url, "DELETE FROM visits RETURNING *")
    assert_clean(query(url))


def test_a_postgresql_query_cannot_write_and_takes_its_password_from_the_environment(
    postgres_url, monkeypatch
):
    with psycopg.connect(postgres_url) as connection:
        connection.execute(
            'CREATE TABLE visits (age int, "total chol" numeric, smoker bool, clinic text, '
            "outcome int); INSERT INTO visits VALUES (61, 212.5, true, 'Genève', 0), "
            "(47, NULL, false, 'None', 1), (80, 1190.25, NULL, 'Zürich', 0)"
        )
    url = postgres_url.replace(f":{postgres.PASSWORD}", "")
    with pytest.raises(NotNowError, match="password"):
        query(url)
    monkeypatch.setenv("RAREFED_SOURCE_PASSWORD", postgres.PASSWORD)
    with pytest.raises(DataError, match="read-only"):
        query(url, "DELETE FROM visits RETURNING *")
    with pytest.raises(DataError) as caught:
        query(url, "SELECT clinic::int FROM visits")
    assert "Genève" not in str(caught.value) and "Genève" in caught.value.tell("values")
    assert_clean(query(url, "SELECT * FROM visits WHERE clinic LIKE '%'"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("smoker", "smokes"), "no such column (the nearest: smokes"),
        (CLEAN.replace(",1\n", ",maybe\n"), "not among the study's classes (0, 1) (row 3)"),
        (CLEAN.replace("\n80", "\n\n\n80").replace("1190.25", "<5"), "not numbers"),
        (CLEAN.replace("\n80", "\n\n\n80").replace("1190.25", "inf"), "(row 6)"),
        (CLEAN.replace("Zürich", "Bern"), "`values: {LOCAL: Zürich}`"),
        (CLEAN.replace(",1,", ",2,"), 'column "smoker": some values are not among'),
        (SEMICOLONS.replace("212,5", "212").replace("1190,25", "1.190"), '`decimal: ","`'),
        (CLEAN.replace("212.5", "212").replace("1190.25", '"1,190"'), '`decimal: ","`'),
        (CLEAN.replace("212.5", '"212,5"'), "one decimal mark"),
        (CLEAN.replace("212.5", "212,5"), "do not have the header's 5 cells (row 2)"),
        (each_line(lambda n, line: f"{n},{line}") + "Total,188,,1,,1\n", "holds totals (row 5)"),
        (CLEAN + "Total: 3\n", "Delete notes or totals"),
        (CLEAN.replace("None,1", 'None,"1'), "quotation mark is not closed"),
        (each_line(lambda n, line: line + ("," if n else ",age")), "several columns"),
        (CLEAN.replace("61", "732").replace("47", "564"), "above the study's range of 18 to 110"),
        (CLEAN.partition("\n")[2], "none of its first 100 rows names a needed column"),
        (CLEAN.partition("\n")[0], "no row has an outcome"),
        ("", "It needs a header"),
        (bytes(range(256)), "rows.csv"),
    ],
    ids=range(19),
)
def test_an_ambiguous_or_wrong_file_names_the_cause(tmp_path, content, message, size):
    with pytest.raises(DataError) as caught:
        load(tmp_path, content)
    assert message in str(caught.value)


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet", "x.csv.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    with pytest.raises(DataError, match="damaged"):
        load(tmp_path, CLEAN, name)


def test_an_error_does_not_tell_whether_a_patient_has_some_value(tmp_path):
    def told(guess):
        study = cohorts.study(features={guess: {"type": "number"}, "0": {"type": "number"}})
        with pytest.raises(DataError) as caught:
            load(tmp_path, CLEAN, study=study)
        return caught.value.tell("outside").replace(guess, "GUESS")

    assert told("Zürich") == told("Zagreb")


def test_a_file_that_unpacks_beyond_reason_is_refused(tmp_path):
    with pytest.raises(DataError, match="over the limit"):
        load(tmp_path, gzip.compress(bytes(1 << 24)) * 64, "x.csv.gz")


def test_the_decimal_mark_is_learnt_from_other_columns_or_stated(tmp_path):
    doubtful = SEMICOLONS.replace("212,5", "212").replace("1190,25", "1.190")
    assert load(tmp_path, doubtful.replace("61", "61,5")).columns["total chol"][2] == 1190
    assert load(tmp_path, doubtful.replace("61", "61.5")).columns["total chol"][2] == 1.19
    assert load(tmp_path, doubtful, decimal=",").columns["total chol"][2] == 1190


def test_the_site_file_maps_names_codes_and_units(tmp_path):
    local = "Alter,Chol,Ort,Tod\n61,5,1,lebt\n>90,0,2,tot\n50,4,9,\n150,-9,9,tot\n"
    columns = {
        "age": {"from": "Alter", "values": {">90": 93}},
        "total chol": {"from": "Chol", "scale": 38.67, "offset": 1, "missing": [0, -9]},
        "smoker": {"absent": True},
        "clinic": {"from": "Ort", "values": {1: "Zürich", 2: "genève"}, "missing": [9]},
        "outcome": {"from": "Tod", "values": {"lebt": 0, "tot": "ill"}},
    }
    cohort, nan = load(tmp_path, local, columns=columns), np.nan
    expected = [[61, 93, nan], [194.35, nan, nan], [nan] * 3, [2, 0, nan]]
    np.testing.assert_allclose(list(cohort.columns.values()), expected, rtol=1e-6)
    assert cohort.labels.tolist() == [0, 1, 1]
    assert (cohort.without_outcome, cohort.out_of_range) == (1, {"age": 1})


def test_check_lists_every_problem_at_once(tmp_path):
    rows = cohorts.frame(60).drop(columns="smoker").astype(object)
    rows.loc[3, "sex"], rows.loc[5, "chol"], rows.loc[7, "age"] = "other", "high", 200
    rows.to_csv(tmp_path / "rows.csv", index=False)
    found = check(SiteFile(source=tmp_path / "rows.csv"), cohorts.study(), "values")
    smoker, chol, sex = found.problems
    assert "no such column" in smoker and "'high'" in chol and "(row 5), such as 'other'" in sex
    assert (found.ok, found.rows, found.columns[0].out_of_range) == (False, 60, 1)
    assert found.class_counts["ill"] == rows.outcome.sum()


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
    assert check(SiteFile(source=table), study, "local").ok


@given(st.integers(0, 2**63 - 1), st.integers(1, 150), st.sampled_from([0, 0.2, 0.5, 0.9]))
def test_the_split_is_stratified_and_ignores_the_order_of_rows(seed, size, fraction):
    rows = cohorts.frame(size, size)
    rows = pd.concat([rows, rows[: size // 3]], ignore_index=True)  # some rows are there twice
    shuffled = rows.sample(frac=1, random_state=1)
    ours, theirs = (split(cohorts.cohort(one), fraction, seed) for one in (rows, shuffled))
    assert sorted([*ours.training, *ours.test]) == list(range(len(rows)))
    values = [one.drop(columns="mrn").to_numpy(str) for one in (rows, shuffled)]
    np.testing.assert_array_equal(values[0][ours.training], values[1][theirs.training])
    for label, count in rows.outcome.value_counts().items():
        held_out = (rows.outcome.iloc[ours.test] == label).sum()
        assert abs(held_out - fraction * count) < 1 and held_out < count


def test_a_patient_stays_on_one_side_and_in_one_fold(tmp_path):
    rows = cohorts.frame(400).assign(mrn=[f"p{n % 90}" for n in range(400)])
    rows.assign(mrn=rows.mrn.where(rows.index % 2 == 0, rows.mrn.str.upper())).to_csv(
        tmp_path / "x.csv"
    )
    cohort = Cohort.load(SiteFile(source=tmp_path / "x.csv", patient_id="MRN"), cohorts.study())
    found = split(cohort, 0.2, 0)
    assert not set(rows.mrn[found.training]) & set(rows.mrn[found.test])
    assert rows.mrn[found.test].nunique() == 18
    assert pd.Series(found.folds).groupby(rows.mrn[found.training].values).nunique().max() == 1
    assert set(split(cohort, 0.2, 1).test) != set(found.test)


def test_copies_of_one_row_fall_on_both_sides():
    rows = cohorts.frame(200).assign(age=50, chol=200, sex="male")
    test = split(cohorts.cohort(rows), 0.2, 0).test
    assert rows.iloc[test].groupby(["smoker", "outcome"]).ngroups == 4
