"""Dates as people type and store them."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from rarefed_node.data import reading
from rarefed_node.site_file import SiteFile
from rarefed_shared.columns import Feature
from tests.support.cohorts import backdate

DATES = [date(2021, 3, 4), date(1948, 12, 31), date(2020, 2, 29), date(2019, 9, 1)]
DAYS = [(one - date(1970, 1, 1)).days for one in DATES]


def read(file, **rule):
    backdate(file)
    found = reading.read(
        SiteFile(source=file, columns={"seen": rule}), {"seen": Feature(type="date")}
    )
    return found.columns["seen"].tolist(), " ".join(one.tell("local") for one in found.faults)


def typed(folder, cells, **rule):
    pd.DataFrame({"n": 1, "seen": cells}).to_csv(folder / "rows.csv", index=False)
    return read(folder / "rows.csv", **rule)


@pytest.mark.parametrize(
    "style",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT23:59:59+02:00", "%Y-%m-%d 08:30"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%-m/%-d/%Y 1:05 PM", "%d-%m-%Y", "%-d. %-m. %Y"),
        *("%d %b %Y", "%d-%b-%Y", "%B %-d, %Y", "%d%^b%Y:00:00:00", "%A, %-d %B %Y", " %b %d %Y "),
    ],
)
def test_every_usual_spelling_gives_the_same_days(tmp_path, style):
    values, faults = typed(tmp_path, [*(one.strftime(style) for one in DATES), "", "NA"])
    assert (values[:4], faults) == (DAYS, "") and np.isnan(values[4:]).all()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta"])
def test_a_stored_date_or_time(tmp_path, suffix):
    moments = [datetime.combine(one, datetime.min.time()) + timedelta(hours=23) for one in DATES]
    for cells in (DATES, moments):
        frame, file = pd.DataFrame({"n": 1, "seen": cells}), tmp_path / f"rows.{suffix}"
        writers = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}
        if suffix in writers:
            writers[suffix](file, index=False)
        else:
            getattr(pyreadstat, f"write_{suffix}")(frame, file)
        assert read(file) == (DAYS, "")


def test_an_ambiguous_order_is_a_question(tmp_path):
    cells = ["04/03/2021", "01/09/2019"]
    assert "`dates: day-first` or `dates: month-first`" in typed(tmp_path, cells)[1]
    assert typed(tmp_path, cells, dates="day-first") == ([DAYS[0], DAYS[3]], "")
    assert typed(tmp_path, ["03/04/2021"], dates="month-first") == (DAYS[:1], "")
    assert typed(tmp_path, ["01/01/1970"]) == ([0], "")


def test_a_century_is_a_question(tmp_path):
    cells = [one.strftime("%d/%m/%y") for one in DATES]
    assert "`first_year: YEAR`" in typed(tmp_path, cells)[1]
    assert typed(tmp_path, cells, first_year=1930) == (DAYS, "")


@pytest.mark.parametrize(
    ("cells", "rule", "said"),
    [
        (["13/01/2021", "01/13/2021"], {}, "some dates have the day first, and others the month"),
        (["01/13/2021"], {"dates": "day-first"}, "not dates"),
        (["2021-02-30", "2021-02-03"], {}, "(row 2)"),
        (["9999-12-31", "2021-02-03"], {}, "`missing: […]`"),
        (["44197", "44198"], {}, "count days from different years"),
        (["March 2021"], {}, "not dates"),
        (["25/01/2021", *(f"2021-0{n}-01" for n in range(2, 8))], {}, "swapped the day and"),
    ],
)
def test_what_is_no_date_is_named(tmp_path, cells, rule, said):
    assert said in typed(tmp_path, cells, **rule)[1]


def test_a_code_for_no_date(tmp_path):
    values, faults = typed(tmp_path, ["9999-12-31", "2021-03-04"], missing=["9999-12-31"])
    assert np.isnan(values[0]) and (values[1:], faults) == (DAYS[:1], "")
