"""A site's rows for one study, as numbers. A snapshot of them keeps a run on the same data."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from rarefed_node.data import reading, sanity
from rarefed_node.data.problems import Fault
from rarefed_node.data.reading import Reading
from rarefed_node.site_file import SiteFile
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.model.inputs import Columns, Values
from rarefed_shared.service.files import replacing
from rarefed_shared.study import Study, value_key

Hashes = NDArray[np.uint64]

_SNAPSHOT_FORMAT = "1"


def mix(hashes: Hashes) -> Hashes:
    """SplitMix64's finaliser. Splits rest on it, so it can never change."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
    return hashes ^ (hashes >> np.uint64(31))


def hash_rows(columns: Iterable[Values], rows: int) -> Hashes:
    hashes = np.zeros(rows, np.uint64)
    columns = list(columns)
    for start in range(0, rows, 1 << 14):  # a block stays in the cache across the columns
        block = hashes[start : start + (1 << 14)]
        for column in columns:
            # Every gap and both zeros must have one bit pattern.
            values = np.fmin(column[start : start + len(block)], np.inf, dtype=np.float64)
            values += 0.0
            block += values.view(np.uint64)
            block ^= block >> np.uint64(32)
            block *= np.uint64(0x9E3779B97F4A7C15)
    return mix(hashes)


def tell_apart(hashes: Hashes) -> Hashes:
    """Gives equal rows different hashes, by numbering the copies."""
    order = np.argsort(hashes)
    ranked = hashes[order]
    first = np.append(True, ranked[1:] != ranked[:-1])[: len(ranked)]
    places = np.arange(len(ranked))
    copies = np.empty(len(ranked), np.uint64)
    copies[order] = places - np.maximum.accumulate(places * first)
    return mix(hashes + copies)


def _patients(interpreted: Reading, column: str) -> Hashes:
    """A digest of each record's patient identifier. The identifier itself is not kept."""
    texts, places = interpreted.identify(column, "`patient_id` in the site file", "patient")
    keys = (value_key(text).encode() for text in texts)
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.frombuffer(digests, "<u8").take(places)


def _with_patients(fault: Fault, interpreted: Reading, patients: Hashes) -> Fault:
    records = interpreted.records[np.isin(interpreted.table.rows, fault.rows)]
    return replace(fault, patients=len(np.unique(patients[records[records >= 0]])) or None)


@dataclass(frozen=True)
class Cohort:
    columns: Columns
    outcomes: Indices  # (rows,): each row's class
    patients: Hashes | None = None
    without_outcome: int = 0
    out_of_range: dict[str, int] = field(default_factory=dict)  # patients, by feature
    # By feature, the values that its range made gaps, and NaN elsewhere. A snapshot has none.
    strays: Columns = field(default_factory=dict)

    @classmethod
    def read(cls, site: SiteFile, study: Study) -> tuple[Self, Reading]:
        """The cohort as far as it could be read, and the faults if there are any."""
        interpreted = reading.read(site, study.columns, filter(None, [site.patient_id]))
        patients = _patients(interpreted, site.patient_id) if site.patient_id else None
        if not interpreted.faults:
            interpreted.faults += sanity.faults(interpreted, site, study)
        if interpreted.faults and (patients is not None or site.one_row_per):
            who = np.arange(interpreted.count, dtype=np.uint64) if patients is None else patients
            interpreted.faults = [_with_patients(f, interpreted, who) for f in interpreted.faults]
        columns, strays = dict(interpreted.columns), {}
        for name, (rows, values) in interpreted.strays.items():
            strays[name] = np.full(interpreted.count, np.nan, values.dtype)
            strays[name][interpreted.records[rows]] = values
        outcomes = columns.pop(study.target.column)
        known = ~np.isnan(outcomes)
        classes, lacking = np.nan_to_num(outcomes).astype(np.intp), int(np.count_nonzero(~known))
        cohort = cls(columns, classes, patients, lacking, strays=strays)
        return (
            cohort.only(known) if lacking else cohort.with_columns(columns, strays)
        ), interpreted

    def only(self, rows: Mask) -> Self:
        columns, strays = (
            {n: v[rows] for n, v in one.items()} for one in (self.columns, self.strays)
        )
        patients = None if self.patients is None else self.patients[rows]
        return replace(self, outcomes=self.outcomes[rows], patients=patients).with_columns(
            columns, strays
        )

    def with_columns(self, columns: Columns, strays: Columns) -> Self:
        counts = {
            name: self.count_patients(np.flatnonzero(~np.isnan(v))) for name, v in strays.items()
        }
        out_of_range = {name: count for name, count in counts.items() if count}
        return replace(self, columns=columns, strays=strays, out_of_range=out_of_range)

    @classmethod
    def load(cls, site: SiteFile, study: Study, warn: Callable[[str], None] | None = None) -> Self:
        """`warn` gets what only the site may hear."""
        cohort, interpreted = cls.read(site, study)
        interpreted.require_sound()
        if warn:
            for warning in sanity.warnings(interpreted, site, study):
                warn(warning.located(interpreted.table.name, "local"))
        del interpreted
        pa.default_memory_pool().release_unused()
        return cohort

    @cached_property
    def contents(self) -> Hashes:
        """A hash of each row's values."""
        return hash_rows(
            [*self.columns.values(), self.outcomes.astype(np.float64)], len(self.outcomes)
        )

    def count_patients(self, rows: Indices | slice = slice(None)) -> int:
        return len(self.outcomes[rows] if self.patients is None else np.unique(self.patients[rows]))

    def _notes(self) -> dict[str, Any]:
        return {
            "names": list(self.columns),
            "without_outcome": self.without_outcome,
            "out_of_range": self.out_of_range,
        }

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same rows in any order."""
        rows = self.contents if self.patients is None else mix(self.contents + self.patients)
        return hashlib.sha256(np.sort(rows).tobytes() + repr(self._notes()).encode()).hexdigest()

    def save(self, path: Path) -> None:
        arrays: dict[str, NDArray[Any]] = {
            str(i): np.ascontiguousarray(c) for i, c in enumerate(self.columns.values())
        }
        arrays["labels"] = self.outcomes.astype(np.int16)
        if self.patients is not None:
            arrays["patients"] = self.patients
        notes = {"format": _SNAPSHOT_FORMAT, "notes": json.dumps(self._notes())}
        with replacing(path) as scratch:
            try:
                safetensors.numpy.save_file(arrays, scratch, notes)
            except safetensors.SafetensorError as error:
                raise OSError(str(error)) from None

    @classmethod
    def open(cls, path: Path) -> Self:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["notes"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        columns = {name: arrays[str(i)] for i, name in enumerate(notes.pop("names"))}
        return cls(columns, arrays["labels"].astype(np.intp), arrays.get("patients"), **notes)
