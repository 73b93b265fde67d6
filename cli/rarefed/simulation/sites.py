"""Site files for a simulation, from one table with a site column or from a file for each site."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from rarefed_node import site_file
from rarefed_node.control import limits
from rarefed_node.data import eligibility, reading, sanity
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.problems import DataError
from rarefed_node.data.table import Table
from rarefed_node.site_file import ANY_TRAINING, Policy, Rule, SiteFile
from rarefed_shared.columns import Feature, Target
from rarefed_shared.errors import InputError
from rarefed_shared.model.inputs import Values
from rarefed_shared.study import MAX_SITES, Study, check_site_name

POLICIES = {
    # Whoever simulates holds all the rows, so there is nobody to withhold anything from.
    "open": Policy(
        approval="auto",
        min_cell=1,
        min_rows=1,
        require_masking=False,
        max_epsilon=1e9,
        **ANY_TRAINING,
    ),
    "default": Policy(approval="auto"),
}


def _write(site: SiteFile, folder: Path) -> Path:
    folder.mkdir(parents=True)
    path = folder / "site.json"
    path.write_text(
        json.dumps(site.model_dump(mode="json", by_alias=True), ensure_ascii=False), "utf-8"
    )
    return path


def from_files(paths: Mapping[str, Path], rules: Policy, folder: Path) -> dict[str, Path]:
    """A bare table gets the `rules`. A site file keeps its policy, but takes from them what it
    does not say of approval, masking and training."""
    files = {}
    for number, (name, path) in enumerate(paths.items()):
        site = site_file.load(path.absolute())
        if isinstance(site.source, Path) and not site.source.exists():
            raise InputError(f"The table of {name}, {site.source}, does not exist.")
        policy = site.policy if site_file.is_site_file(path) else rules
        unstated = {"approval", "require_masking", *ANY_TRAINING} - policy.model_fields_set
        policy = policy.model_copy(update=rules.model_dump(include=unstated))
        files[name] = _write(site.model_copy(update={"policy": policy}), folder / str(number))
    return files


def try_reading(study: Study, site_files: Mapping[str, Path]) -> list[str]:
    """Raises or returns what the sites' own operators would see, which names files and rows."""
    faults, warnings = [], []
    for name, path in site_files.items():
        own: list[str] = []
        try:
            cohort = Cohort.load(file := site_file.load(path), study, own.append)
            if study.privacy:
                small = limits.against_rows(file.policy, cohort.count_patients())
                faults += [f"{name}: {one}" for one in small]
        except DataError as error:
            faults += [f"{name}: {line}" for line in str(error).splitlines()]
        warnings += [f"{name}: {warning}" for warning in own]
    if faults:
        raise InputError("\n".join(faults))
    return warnings


def from_table(
    study: Study,
    source: SiteFile,
    site_column: str,
    min_rows: int,
    rules: Policy,
    folder: Path,
    table: Table | None = None,
) -> tuple[dict[str, Path], dict[str, str], list[str]]:
    """Gives each site a table of its own rows alone. Returns the site files, the sites left out
    and why, and warnings about the table. It is the `source`'s, unless it is at hand."""
    wanted = study.sources
    if not source.one_row_per:  # so that each node checks and flags the range of its own values
        wanted |= {
            name: one.model_copy(update={"range": None})
            for name, one in wanted.items()
            if isinstance(one, Feature)
        }
    ids = (source.patient_id,) if source.patient_id else ()
    table = table or reading.open_source(source, wanted, (site_column, *ids))
    interpreted = reading.interpret(table, source, wanted)
    texts, numbers = interpreted.identify(site_column, "--site-column", "site", gaps={""})
    patients = {name: interpreted.identify(name, "`patient_id`", "patient") for name in ids}
    interpreted.faults += sanity.faults(interpreted.require_sound(), source, study)
    doubts = sanity.warnings(interpreted.require_sound(), source, study)
    warnings = [one.located(interpreted.table.name, "local") for one in doubts]

    labels = interpreted.column(site_column).labels
    names = [" ".join(labels.get(text, text).split()) for text in texts]
    if len(names) > MAX_SITES:
        raise InputError(
            f'Column "{site_column}" names over {MAX_SITES:,} sites. Is it the right one?'
        )
    if len(set(names)) < len(names):
        names = texts
    order = np.argsort(numbers, kind="stable")
    by_site = np.split(order, np.cumsum(np.bincount(numbers, minlength=len(names)))[:-1])

    columns = {name: _spelled(wanted[name], values) for name, values in interpreted.columns.items()}
    whole = pa.table(
        columns | {name: pa.array(ids).take(rows) for name, (ids, rows) in patients.items()}
    )
    failures = eligibility.first_failures(study, interpreted.columns, interpreted.count)
    known, having = failures == len(study.exclusions), "eligible rows" if study.include else "rows"
    having += " with an outcome" * bool(study.target)
    # What an empty outcome means is settled.
    gaps = {study.target.column: Rule(missing=("",))} if study.target else {}
    files, left_out, min_rows = {}, {}, max(min_rows, rules.min_rows)
    for number, (name, rows) in enumerate(sorted(zip(names, by_site, strict=True))):
        if study.federation.sites and name not in study.federation.sites:
            continue
        who = (
            patients[source.patient_id][1][rows]
            if source.patient_id and rules.min_rows > 1
            else rows
        )
        if len(np.unique(who[known[rows]])) < min_rows:
            left_out[name] = f"too small: fewer than {min_rows} {having}"
            continue
        try:
            check_site_name(name)
        except ValueError as error:
            line = interpreted.table.rows[interpreted.rows_of(rows)[0]]
            raise InputError(f'Column "{site_column}", row {line}: {error}.') from None
        own = folder / str(number) / "rows.parquet"
        site = SiteFile(source=own, patient_id=source.patient_id, columns=gaps, policy=rules)
        files[name] = _write(site, own.parent)
        pyarrow.parquet.write_table(whole.take(rows), own, compression="none", use_dictionary=False)
    if not files:
        raise InputError(f"No site in {table.name} has {min_rows} {having}.")
    return files, left_out, warnings


def _spelled(column: Feature | Target, values: Values) -> pa.Array:
    if not isinstance(column, Feature):
        words = [next(iter(spellings), name) for name, spellings in column.classes.items()]
    elif column.type == "date":
        return pa.array(values, from_pandas=True).cast(pa.int32()).cast(pa.date32())
    elif not (words := list(column.values)):
        return pa.array(values)
    return pa.array([*words, None]).take(np.fmin(values, len(words)).astype(np.intp))
