"""One cohort, written in every format, gives the same columns back or an error with its place."""

import csv
import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from rarefed_node.data import reading
from rarefed_node.data.formats import delimited, memory, records
from rarefed_node.data.problems import DataError
from rarefed_node.site_file import SiteFile
from tests.support import cohorts

LEVELS = ['2"', "None", "-", "≥65", "a, b; c", "NA", "01", "Zürich", "it's", '"so-so" ok']
STUDY = cohorts.study(
    features={
        "lab": {"type": "number"},
        "stage": {"type": "number"},
        "smoker": {"type": "boolean"},
        "kind": {"type": "category", "values": LEVELS},
    }
)
RULES = {"stage": {"values": {0: 1, 1: 2, 99: 0}, "missing": [-9]}}
STAGES = {0: 1, 1: 2, 2: 2, 99: 0, -9: np.nan}

NOTES = st.lists(
    st.sampled_from(
        ['"', '""', "\n", "\r\n", ",", ";", "\t", "|", " ", "pain", "5'2", "é", "1", "\\"]
    ),
    max_size=5,
).map("".join)
PATIENTS = st.fixed_dictionaries(
    {
        "lab": st.none() | st.sampled_from([0.5, -3.25, 1.234, 216103.0, 1190.25, 1e-5]),
        "note": NOTES,
        "stage": st.sampled_from(list(STAGES)),
        "smoker": st.sampled_from([0, 1, None]),
        "kind": st.none() | st.sampled_from(LEVELS),
        "outcome": st.sampled_from([0, 1]),
    }
)


def _text(separator, mark=".", encoding="utf-8", end="\n", quoting=csv.QUOTE_MINIMAL, title=""):
    def write(rows, path):
        text = rows.to_csv(
            sep=separator, decimal=mark, index=False, lineterminator=end, quoting=quoting
        )
        content = (title + text).encode(encoding)
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)

    return write


def _unquoted(rows, path):
    """As a database dumps it: no quoting, and white space in a note made plain."""
    rows = rows.assign(note=rows.note.str.replace(r"\s", " ", regex=True))
    lines = [rows.columns, *rows.astype(object).fillna("").to_numpy()]
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))


def _statistical(write):
    return lambda rows, path: write(rows.fillna({"kind": ""}), path)


WRITERS = {
    "commas.csv": _text(","),
    "windows.csv": _text(",", encoding="utf-8-sig", end="\r\n", title='Ward "3"\r\n\r\n'),
    "german.csv": _text(";", ",", end="\r\n", quoting=csv.QUOTE_ALL),
    "unicode.txt": _text("\t", encoding="utf-16", end="\r\n"),
    "pipes.csv.gz": _text("|"),
    "unquoted.tsv": _unquoted,
    "book.xlsx": lambda rows, path: rows.to_excel(path, startrow=2, index=False),
    "book.ods": lambda rows, path: rows.to_excel(path, index=False, engine="odf"),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
    "rows.sav": _statistical(pyreadstat.write_sav),
    "rows.dta": _statistical(pyreadstat.write_dta),
    "rows.xpt": _statistical(pyreadstat.write_xport),
    "rows.sas7bdat": _statistical(pyreadstat.write_sas7bdat),
}


@pytest.fixture(scope="module")
def urls(postgres_server, mariadb_server, tmp_path_factory):
    return [
        f"sqlite:///{tmp_path_factory.mktemp('sqlite') / 'h.db'}",
        postgres_server.new_database().replace("postgresql:", "postgresql+psycopg:"),
        mariadb_server.new_database(),
    ]


@settings(max_examples=50)
@given(st.lists(PATIENTS, min_size=1, max_size=8), st.permutations(range(6)), st.booleans())
@pytest.mark.slow
def test_one_cohort_in_every_format(tmp_path_factory, urls, patients, order, large):
    rows = (
        pd.DataFrame(patients)
        .astype({"lab": float, "smoker": float, "kind": object})
        .iloc[:, order]
    )
    kinds = [np.nan if one["kind"] is None else LEVELS.index(one["kind"]) for one in patients]
    expected = np.float32([rows.lab, rows.stage.map(STAGES), rows.smoker, kinds, rows.outcome])

    def assert_same(found, how):
        columns = list(found.require_sound().columns.values())
        np.testing.assert_array_equal(np.float32(columns), expected, err_msg=how)

    folder = tmp_path_factory.mktemp("formats")
    sources = {name: folder / name for name in WRITERS}
    for name, write in WRITERS.items():
        write(rows, sources[name])
    for url in urls:
        rows.to_sql("visits", sa.create_engine(url, poolclass=sa.NullPool), if_exists="replace")
        sources[url] = {"url": url, "query": "SELECT * FROM visits"}
    with pytest.MonkeyPatch.context() as patch:
        if large:
            patch.setattr(delimited, "_LARGE_BYTES", 0)
            patch.setattr(records, "_PIECE_BYTES", 20)
        for how, source in sources.items():
            try:
                assert_same(
                    reading.read(SiteFile(source=source, columns=RULES), STUDY.sources), how
                )
            except DataError as error:
                # Only text can be ambiguous: by its quotation marks, or by a lone 1.234.
                assert how.endswith(("csv", "txt", "tsv", "gz")), error
                for fault in error.faults:
                    is_mark = fault.column == "lab" and "`decimal: " in fault.remedy
                    assert (
                        is_mark
                        or fault.detail.startswith("line")
                        or (how == "unquoted.tsv" and fault.rows)
                    ), (how, error)
    site = SiteFile(source=folder, columns=RULES)
    for given_as in (rows, patients, rows.to_dict("list")):
        table = memory.read(given_as, list(STUDY.sources))
        assert_same(reading.interpret(table, site, STUDY.sources), "in memory")
