"""Site files for a simulation, from one table with a site column or from a file for each site."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from rarefed_node import site_file
from rarefed_node.data import codes, reading
from rarefed_node.site_file import Policy, SiteFile
from rarefed_shared.errors import InputError
from rarefed_shared.model.inputs import Values
from rarefed_shared.study import MAX_SITES, Feature, Study, check_site_name, name_key

# Whoever simulates holds all the rows, so there is nobody to withhold anything from.
_OPEN = Policy(approval="auto", min_cell=1, min_rows=1)


def _write(site: SiteFile, folder: Path) -> Path:
    folder.mkdir(parents=True)
    path = folder / "site.json"
    path.write_text(json.dumps(site.model_dump(mode="json", by_alias=True), ensure_ascii=False))
    return path


def from_files(paths: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """A site file keeps its policy, but waits for approval only if it says `approval: manual`."""
    files = {}
    for number, (name, path) in enumerate(paths.items()):
        site = site_file.load(path.absolute())
        if isinstance(site.source, Path) and not site.source.is_file():
            raise InputError(f"The table of {name}, {site.source}, does not exist.")
        policy = site.policy if site_file.is_site_file(path) else _OPEN
        if "approval" not in policy.model_fields_set:
            policy = policy.model_copy(update={"approval": "auto"})
        files[name] = _write(site.model_copy(update={"policy": policy}), folder / str(number))
    return files


def from_table(
    study: Study, table: Path, site_column: str, min_rows: int, folder: Path
) -> tuple[dict[str, Path], dict[str, str]]:
    """Gives each site a table of its own rows alone. Also returns the sites left out, and why."""
    source = site_file.load(table)
    # Ranges are left to the nodes, so that each site is checked and flagged on its own values.
    wanted = {name: one.model_copy(update={"range": None}) for name, one in study.features.items()}
    ids = (source.patient_id,) if source.patient_id else ()
    found = reading.read(source, {**wanted, study.target.column: study.target}, (site_column, *ids))
    cells = found.locate(site_column, "Correct --site-column.")
    patients = found.locate(*ids, "Correct `patient_id`.") if ids else None
    texts, places = codes.distinct(cells) if cells is not None else ([], np.empty(0, np.intp))
    if (blank := np.array([not text.strip() for text in texts], bool)[places]).any():
        found.complain(site_column, cells, blank, "some rows name no site", "Fill or delete them.")
    found.require_sound()

    names = {name_key(text): " ".join(text.split()) for text in sorted(texts, reverse=True)}
    if len(names) > MAX_SITES:
        raise InputError(
            f'Column "{site_column}" names over {MAX_SITES:,} sites. Is it the right one?'
        )
    number_of = {key: number for number, key in enumerate(names)}
    numbers = np.array([number_of[name_key(text)] for text in texts], np.intp)[places]
    order = np.argsort(numbers, kind="stable")
    by_site = np.split(order, np.cumsum(np.bincount(numbers, minlength=len(names)))[:-1])

    columns = {name: _spelled(study, name, values) for name, values in found.columns.items()}
    whole = pa.table(columns | dict.fromkeys(ids, patients))
    known = ~np.isnan(found.columns[study.target.column])
    files, left_out = {}, {}
    for number, (name, rows) in enumerate(sorted(zip(names.values(), by_site, strict=False))):
        if study.federation.sites and name not in study.federation.sites:
            continue
        if np.count_nonzero(known[rows]) < min_rows:
            left_out[name] = f"too small to train: fewer than {min_rows} rows with an outcome"
            continue
        try:
            check_site_name(name)
        except ValueError as error:
            line = found.table.lines[rows[0]]
            raise InputError(f'Column "{site_column}", row {line}: {error}.') from None
        own = folder / str(number) / "rows.parquet"
        site = SiteFile(source=own, patient_id=source.patient_id, policy=_OPEN)
        files[name] = _write(site, own.parent)
        pyarrow.parquet.write_table(whole.take(rows), own, compression="none", use_dictionary=False)
    if not files:
        raise InputError(f"No site in {table.name} has {min_rows} rows with an outcome.")
    return files, left_out


def _spelled(study: Study, name: str, values: Values) -> pa.Array:
    column = study.features.get(name, study.target)
    if not isinstance(column, Feature):
        words = [spellings[0] for spellings in column.classes.values()]
    elif not (words := list(column.values)):
        return pa.array(values)
    return pa.array([*words, None]).take(np.fmin(values, len(words)).astype(np.intp))
