"""Files as people save them give the clean file's rows, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from rarefed_node import site_file
from rarefed_node.control.check import check, plan_for
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.formats import delimited, records
from rarefed_node.data.problems import DataError
from rarefed_node.site_file import SiteFile
from tests.support import cohorts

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
    assert (cohort.outcomes.tolist(), cohort.without_outcome) == ([0, 1, 0], 0)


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
    "column numbers": "1,2,3,4,5\n" + CLEAN,
    "labels above": "Age,Cholesterol (mg/dL),Smoker,Seen at,Fell ill\n" + CLEAN,
    "labels below": CLEAN.replace("\n", "\nAge,Cholesterol (mg/dL),Smokes,Clinic,Fell ill\n", 1),
    "no units below": CLEAN.replace("\n", "\n-,-,,,-\n", 1),
    "units below": CLEAN.replace("\n", "\nyears,mg/dL,,,\n", 1),
    "unquoted notes": each_line(
        lambda n, line: line + "\t" + ["note", '"chest pain', "ok", 'a 2" wound'][n],
        CLEAN.replace(",", "\t"),
    ),
    "a note of many lines": each_line(
        lambda n, line: ("note," if not n else '"BP 120, HR 80\n\n1,2,3,4,5,6",') + line
    ),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "long decimals": CLEAN.replace(",0\n", ",0.0000\n").replace(",1\n", ",1.000\n"),
    "checkboxes": CLEAN.replace(",1,", ",Checked,").replace(",0,", ",Unchecked,"),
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
        for gap in ["NA", "n/a", "NULL", "nan", "?", ".", "-", "#N/A", "#DIV/0!"]
    },
}


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large file is read in pieces, with its plain numbers parsed early. It must not matter."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)
        monkeypatch.setattr(records, "_PIECE_BYTES", 20)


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
        (CLEAN.replace("None,1", '"No,ne,1'), "quotation mark is not closed (line 3)"),
        (each_line(lambda n, line: line + ("," if n else ",age")), "several columns"),
        (CLEAN.replace("61", "732").replace("47", "564"), "above the study's range of 18 to 110"),
        (CLEAN.partition("\n")[2], "none of its first 100 rows names a needed column"),
        (CLEAN.partition("\n")[0], "no row has an outcome"),
        ("", "it is empty"),
        (CLEAN.encode("utf-16-le").replace(b"\xe8", b"e").replace(b"\xfc", b"u"), "utf-16-le"),
        (CLEAN.replace("212.5,1,Genève,0", "212,5,1,,"), "header's 5 cells (row 2)"),
        ("55,180,1,None,0\n" + CLEAN, "above the header look like patients (row 1)"),
        (bytes(range(256)), "rows.csv"),
    ],
    ids=range(22),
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
    assert cohort.outcomes.tolist() == [0, 1, 1]
    assert (cohort.without_outcome, cohort.out_of_range) == (1, {"age": 1})


def test_check_lists_every_problem_at_once(tmp_path):
    rows = cohorts.frame(60).drop(columns="smoker").astype(object)
    rows.loc[3, "sex"], rows.loc[5, "chol"], rows.loc[7, "age"] = "other", "high", 200
    rows.to_csv(tmp_path / "rows.csv", index=False)
    found = check(SiteFile(source=tmp_path / "rows.csv"), plan_for(cohorts.study()))
    smoker, chol, sex = found.problems
    assert "no such column" in smoker and "'high'" in chol and "(row 5), such as 'other'" in sex
    assert (found.ok, found.rows, found.columns[0].out_of_range) == (False, 60, 1)
    assert found.class_counts["ill"] == rows.outcome.sum()


def test_codes_of_a_number_are_replaced_all_at_once_and_by_value(tmp_path, size):
    study = cohorts.study(features={"x": {"type": "number"}})
    rule = {"values": {0: 1, 1: 2, 2: 3, 99: 0, ">89": 93, "<0.5": 0.25}, "missing": [3]}
    cells = ["0", "1", "2", "3", "99.0", "99", "> 89", "<0.5", "7.5"]
    expected = [1, 2, 3, np.nan, 0, 0, 93, 0.25, 7.5]
    for separator, mark in (",.", ";,"):
        rows = [f"{cell if '<' in cell else cell.replace('.', mark)}{separator}0" for cell in cells]
        content = "\n".join([f"x{separator}outcome", *rows])
        cohort = load(tmp_path, content, study=study, columns={"x": rule})
        np.testing.assert_array_equal(cohort.columns["x"], expected)
    typed = pd.DataFrame({"x": [0, 1, 2, 3, 99.0], "outcome": 0}).to_parquet()
    cohort = load(tmp_path, typed, "x.parquet", study, columns={"x": rule})
    np.testing.assert_array_equal(cohort.columns["x"], expected[:5])


def test_a_bound_is_advised_a_number_and_not_a_gap(tmp_path):
    with pytest.raises(DataError, match="`values: ") as caught:
        load(tmp_path, CLEAN.replace("80", "> 89"))
    assert "missing" not in str(caught.value)


def test_quotation_marks_that_swallow_patients_are_named(tmp_path, size):
    notes = ["note", '"chest pain', "ok", "height 5'2\""]
    content = each_line(lambda n, line: f"{line},{notes[n]}")
    for text in (content, content.replace("ok\n", "ok\n \n")):
        with pytest.raises(DataError, match=r"look like patients \(line 2\).*`quoting: false`"):
            load(tmp_path, text)
        assert_clean(load(tmp_path, text, quoting=False))
        assert len(load(tmp_path, text, quoting=True).outcomes) == 1


def test_the_site_file_can_say_where_the_header_and_the_patients_are(tmp_path):
    content = "55,180,1,None,0\n" + CLEAN.replace("\n", "\n1,2,3,4,5\n", 1)
    assert_clean(load(tmp_path, content, header_row=2, first_row=4))


def test_a_patient_with_words_for_numbers_is_not_taken_for_labels(tmp_path):
    with pytest.raises(DataError, match=r"not numbers.*row 2"):
        load(tmp_path, CLEAN.replace("61,212.5", "old,high"))


def test_check_accounts_for_every_line(tmp_path, size):
    content = "Export\n\n" + CLEAN.replace("\n47", "\n\n,,,,\n50,1,1,None,\n-,-,-,-,-\n47") + "\n"
    (tmp_path / "rows.csv").write_text(content)
    found = check(SiteFile(source=tmp_path / "rows.csv"), plan_for(STUDY))
    counts = (found.heading_rows, found.rows, found.without_outcome, found.blank_rows)
    assert counts == (3, 3, 2, 3) and sum(counts) == content.count("\n")


def test_thousands_follow_the_files_decimal_commas_under_any_separator(tmp_path, size):
    study = cohorts.study(features={"sodium": {"type": "number"}, "plt": {"type": "number"}})
    content = 'sodium,plt,outcome\n"133,8",216.103,0\n"139,1",360.505,1\n'
    assert load(tmp_path, content, study=study).columns["plt"].tolist() == [216103, 360505]
    with pytest.raises(DataError, match="`decimal: "):
        load(tmp_path, content, study=cohorts.study(features={"plt": {"type": "number"}}))


def test_a_category_may_end_in_a_quotation_mark_or_be_a_dash(tmp_path):
    values = ['2"', '3"', "-", "≥65"]
    study = cohorts.study(features={"size": {"type": "category", "values": values}})
    content = pd.DataFrame({"size": values, "outcome": 0}).to_csv(index=False)
    assert load(tmp_path, content, study=study).columns["size"].tolist() == [0, 1, 2, 3]


def test_none_or_a_dash_is_a_gap_only_where_it_cannot_be_a_value(tmp_path):
    study = cohorts.study(features={"receptor": {"type": "boolean"}})
    content, plus = "receptor,outcome\n+,0\n-,1\n", {"+": "yes"}
    with pytest.raises(DataError, match=r"not among the study's.*row 3"):
        load(tmp_path, content, study=study, columns={"receptor": {"values": plus}})
    mapped = {"receptor": {"values": plus | {"-": "no"}}}
    assert load(tmp_path, content, study=study, columns=mapped).columns["receptor"].tolist() == [
        1,
        0,
    ]

    target = {"column": "outcome", "classes": {"a": ["Infection"], "b": ["Bleeding"]}}
    study = cohorts.study(features={"x": {"type": "number"}}, target=target)
    content = "x,outcome\n1,Infection\n2,Bleeding\n3,None\n"
    with pytest.raises(DataError, match=r"not among the study's classes.*row 4"):
        load(tmp_path, content, study=study)
    stated = {"outcome": {"missing": ["None"]}}
    assert load(tmp_path, content, study=study, columns=stated).without_outcome == 1

    (tmp_path / "x.csv").write_text(CLEAN.replace(",,Z", ",-,Z"))
    warnings = check(SiteFile(source=tmp_path / "x.csv"), plan_for(STUDY)).warnings
    assert 'column "smoker": "None" and dashes count as missing (row 4)' in warnings[0]


def test_an_empty_cell_can_mean_no(tmp_path):
    study = cohorts.study(features={"dialysis": {"type": "boolean"}, "packs": {"type": "number"}})
    content = "dialysis,packs,outcome\nY,,Y\n,2,\n,,\nNA,NA,\n"
    with pytest.raises(DataError, match=r'every outcome is the event or is empty.*"": well'):
        load(tmp_path, content, study=study)
    (tmp_path / "site.yaml").write_text(
        'source: rows.csv\ncolumns:\n  outcome: {values: {"": no}}\n'
        '  dialysis: {values: {"": no}}\n  packs: {values: {"": 0}}\n'
    )
    cohort = Cohort.load(site_file.load(tmp_path / "site.yaml"), study)
    np.testing.assert_array_equal(list(cohort.columns.values()), [[1, 0, np.nan], [0, 2, np.nan]])
    assert cohort.outcomes.tolist() == [1, 0, 0]  # the blank row is still no patient
