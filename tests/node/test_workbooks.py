"""A workbook gives what a person sees in it, or names the cause."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from rarefed_node.control.check import check, plan_for
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.problems import DataError
from rarefed_node.site_file import SiteFile
from tests.support import cohorts

STUDY = cohorts.study(features={"age": {"type": "number"}, "lab": {"type": "number"}})
HEADER = ["age", "lab", "outcome"]


def book(*rows, merged=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merged:
        workbook.active.merge_cells(cells)
    return workbook


def columns(path, workbook=None, **site):
    if workbook:
        workbook.save(path := path / "book.xlsx")
    return np.array(list(Cohort.load(SiteFile(source=path, **site), STUDY).columns.values()))


def rewrite(path, part, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[part]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new) if name == part else content)


def test_a_merged_cell_counts_for_each_row_but_makes_no_second_patient(tmp_path):
    rows = [["Title"], HEADER, [75, 1, 0], [None, 2, 1], [34, 3, 0], [], [50, 4, 1]]
    merged = ["A1:C1", "A3:A4", "A5:A6", "B5:B6", "C5:C6"]
    assert columns(tmp_path, book(*rows, merged=merged)).tolist() == [
        [75, 75, 34, 50],
        [1, 2, 3, 4],
    ]
    with pytest.raises(DataError, match=r'"lab": some cells are merged.*row 3'):
        columns(tmp_path, book(*rows, merged=["A3:B3"]))


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_an_index_that_pandas_merged(tmp_path, suffix):
    rows = pd.DataFrame({"age": [75, 75, 34], "lab": [1, 2, 3], "outcome": [0, 1, 0]})
    rows.set_index(["age", "lab"]).to_excel(path := tmp_path / "book.xlsx", merge_cells=True)
    if suffix == "ods":  # pandas writes no spans there
        rows.assign(age=[75, None, 34]).to_excel(
            path := tmp_path / "book.ods", index=False, engine="odf"
        )
        rewrite(
            path,
            "content.xml",
            b'office:value="75',
            b'table:number-rows-spanned="2" office:value="75',
        )
    assert columns(path).tolist() == [[75, 75, 34], [1, 2, 3]]


def test_formulas_need_their_results(tmp_path):
    workbook = book(HEADER, [56, "=A2*2", 1], [58, "=A3*2", 0])
    with pytest.raises(DataError, match=r'"lab": some formulas have no stored result \(rows 2, 3'):
        columns(tmp_path, workbook)
    path, sheet = tmp_path / "book.xlsx", "xl/worksheets/sheet1.xml"
    rewrite(path, sheet, b"</f><v />", b"</f><v>0</v>")  # as XlsxWriter leaves them
    with pytest.raises(DataError, match="no stored result"):
        columns(path)
    rewrite(path, sheet, b"A2*2</f><v>0", b"A2*2</f><v>112")
    rewrite(path, sheet, b'"B3"><f>A3*2</f><v>0', b'"B3" t="str"><f>""</f><v>')
    np.testing.assert_array_equal(columns(path), [[56, 58], [112, np.nan]])
    unused = book([*HEADER, "twice"], [56, 1, 0, "=A2*2"])
    assert columns(tmp_path, unused).tolist() == [[56], [1]]


def test_a_broken_formula_is_a_fault_and_one_that_lacks_an_input_is_a_gap(tmp_path):
    assert np.isnan(columns(tmp_path, book(HEADER, [56, "#DIV/0!", 0]))[1, 0])
    with pytest.raises(DataError, match=r'"lab".*row 2'):
        columns(tmp_path, book(HEADER, [56, "#REF!", 0]))


def test_text_has_a_decimal_mark_and_a_stored_number_has_none(tmp_path):
    rows = [HEADER, ["61,5", "216.103", 0], [47.125, "360.505", 1], [50, 1.234, 0]]
    expected = [[61.5, 47.125, 50], [216103, 360505, 1.234]]
    np.testing.assert_allclose(columns(tmp_path, book(*rows)), expected, rtol=1e-6)
    with pytest.raises(DataError, match="`decimal: "):
        columns(tmp_path, book(HEADER, *rows[2:]))


@pytest.mark.parametrize("alone", [False, True])
def test_a_far_off_cell_on_another_sheet_does_no_harm(tmp_path, alone):
    workbook = book(HEADER, [56, 1, 0])
    other = workbook.create_sheet("Notes", 0)
    other["XFD1048576"] = "x"
    if not alone:
        other["A1"] = "Read me"
    assert columns(tmp_path, workbook).tolist() == [[56], [1]]


def test_another_sheet_with_most_of_the_columns_is_pointed_out(tmp_path):
    workbook = book(HEADER, [56, 1, 0])
    workbook.create_sheet("2020").append(["age", "outcome"])
    workbook.save(path := tmp_path / "book.xlsx")
    assert (
        "others have most of the columns (2020)"
        in check(SiteFile(source=path), plan_for(STUDY)).warnings[0]
    )
