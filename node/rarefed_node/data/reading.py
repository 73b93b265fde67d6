"""A source's columns in the study's terms, with every fault found in one pass."""

import difflib
import hashlib
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rarefed_node.data import codes, numbers, sources
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Cells, Table, loose_key, to_arrow
from rarefed_node.site_file import NO_RULE, Rule, SiteFile
from rarefed_shared.model.inputs import Values
from rarefed_shared.study import Feature, Target, name_key, value_key

Wanted = Mapping[str, Feature | Target]


@dataclass
class Reading:
    """What could be read. A column with a fault is there as far as it was understood."""

    table: Table
    columns: dict[str, Values] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    out_of_range: dict[str, int] = field(default_factory=dict)  # these became gaps

    def require_sound(self) -> "Reading":
        if self.faults:
            raise DataError(self.table.name, *self.faults)
        return self

    def locate(self, name: str, remedy: str) -> Cells | None:
        places = self.table.find(name)
        if len(places) == 1:
            return self.table.columns[places[0]]
        if places:
            self.faults.append(Fault("several columns have this name", "Rename all but one.", name))
        else:
            near = difflib.get_close_matches(name, self.table.header, n=3, cutoff=0.5)
            self.faults.append(Fault("there is no such column", remedy, name, near=near))
        return None

    def complain(
        self, name: str, cells: Cells, rows: NDArray[np.bool_], what: str, fix: str
    ) -> None:
        places = np.flatnonzero(rows)
        quoted = codes.distinct(cells.take(to_arrow(places[:1000])))[0]
        self.faults.append(Fault(what, fix, name, self.table.lines[places].tolist(), quoted))


def read(site: SiteFile, wanted: Wanted, also: tuple[str, ...] = ()) -> Reading:
    """`also` names further source columns that the caller will `locate`."""
    names = [*filter(None, map(site.local_name, wanted)), *also]
    rules, uses = site.rules(), Counter(map(loose_key, names))
    plain = {
        loose_key(local)
        for name, column in wanted.items()
        if (local := site.local_name(name)) and uses[loose_key(local)] == 1
        if getattr(column, "type", None) == "number" and site.decimal != ","
        if not rules.get(name_key(name), NO_RULE).values
    }
    return interpret(sources.read(site, names, plain), site, wanted)


def interpret(table: Table, site: SiteFile, wanted: Wanted) -> Reading:
    reading, local = Reading(table), {name: site.local_name(name) for name in wanted}
    all_rules = site.rules()
    rules = {name: all_rules.get(name_key(name), NO_RULE) for name in wanted}
    cells: dict[str, Cells] = {}
    for name, source in local.items():
        remedy = f"In the site file, add `{name}: {{from: ITS_NAME}}` under columns"
        if isinstance(wanted[name], Feature):
            remedy += f", or `{name}: {{absent: true}}` if it is not recorded"
        if source and (found := reading.locate(source, remedy + ".")) is not None:
            cells[name] = found

    numeric = [name for name in cells if getattr(wanted[name], "type", None) == "number"]
    with ThreadPoolExecutor() as pool:  # Arrow and NumPy release the GIL
        prepared = pool.map(lambda name: numbers.Column(cells[name], rules[name]), numeric)
        columns = dict(zip(numeric, prepared, strict=True))
        marks = {name: _mark(reading, site, name, columns) for name in numeric}

        def values(name: str) -> Values:
            if name not in cells:
                return np.full(len(reading.table.lines), np.nan, np.float32)
            if name in columns:
                return numbers.convert(columns[name].read(marks[name]), rules[name])
            return codes.read(cells[name], codes.vocabulary(wanted[name], rules[name]))

        reading.columns = dict(zip(wanted, pool.map(values, wanted), strict=True))

    for name, found in cells.items():
        _check(reading, name, local[name] or name, wanted[name], rules[name], found)
    return reading


def _mark(reading: Reading, site: SiteFile, name: str, columns: dict[str, numbers.Column]) -> str:
    """A column's decimal mark: as stated, as its values prove, or as the file's others do."""
    column = columns[name]
    if site.decimal:
        return site.decimal
    if not column.undecided(reading.table.dot_may_group):
        return "," if column.proves_comma else "."
    marks = set().union(*(other.marks for other in columns.values()))
    if len(marks) == 1:
        return marks.pop()
    what = "a mark before three digits could be a decimal mark or could group thousands"
    remedy = 'Name the decimal mark in the site file: `decimal: "."` or `decimal: ","`.'
    reading.faults.append(Fault(what, remedy, site.local_name(name)))
    return "."


def unreadable(name: str, column: Feature | Target) -> tuple[str, str]:
    """What is wrong with a cell that is no value of this column, and what to do about it."""
    under = f"under columns.{name} in the site file"
    if isinstance(column, Target):
        allowed = [value for values in column.classes.values() for value in values]
        what = "some labels are not among the study's classes"
    elif column.type == "number":
        remedy = (
            f"Correct them, or if they mean that a value is missing add `missing: […]` {under}."
        )
        return "some cells are not numbers of up to 12 digits with one decimal mark", remedy
    else:
        allowed = list(column.levels)
        what = "some values are not among the study's"
    remedy = f"Map them with `values: {{LOCAL: {allowed[-1]}}}` or `missing: […]` {under}."
    return f"{what} ({', '.join(allowed[:12])}{', …' * (len(allowed) > 12)})", remedy


def _check(
    reading: Reading, name: str, local: str, column: Feature | Target, rule: Rule, cells: Cells
) -> None:
    values = reading.columns[name]
    if (bad := np.isinf(values)).any():
        reading.complain(local, cells, bad, *unreadable(name, column))
        values = reading.columns[name] = np.where(bad, np.nan, values)
    if getattr(column, "type", None) != "number" and (rule.scale != 1 or rule.offset):
        reading.faults.append(Fault("only a number takes `scale` or `offset`", "", local))
    if not (isinstance(column, Feature) and column.range):
        return
    low, high = numbers.compact(column.range)
    outside = (values < low) | (values > high)
    if not (count := int(np.count_nonzero(outside))):
        return
    # One repeated value, such as 0, is a code for "not measured". Many different ones are a unit.
    strays = values[outside]
    varied = count - np.unique(strays, return_counts=True)[1].max() + 1
    if varied > max(1, np.count_nonzero(~np.isnan(values)) / 2):
        side = "below" if np.median(strays) < low else "above"
        what = f"most values are {side} the study's range of {span(column)}"
        remedy = f"If they are in another unit, add `scale: FACTOR` under columns.{name}."
        reading.complain(local, cells, outside, what, remedy)
    reading.out_of_range[name] = count
    reading.columns[name] = np.where(outside, np.nan, values)


def span(feature: Feature) -> str:
    assert feature.range
    return f"{feature.range[0]:g} to {feature.range[1]:g} {feature.unit or ''}".strip()


def patients(reading: Reading, column: str) -> NDArray[np.uint64] | None:
    """A digest of each row's patient identifier. The identifier itself is not kept."""
    cells = reading.locate(column, "Correct `patient_id` in the site file.")
    if cells is None:
        return None
    texts, places = codes.distinct(cells)
    keys = [value_key(text) for text in texts]
    if (empty := np.array([key in codes.MISSING for key in keys], bool)[places]).any():
        reading.complain(column, cells, empty, "some rows have no patient", "Fill or delete them.")
    digests = b"".join(hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(digests, "<u8").take(places)
