"""Drafting and simulating a study from a DataFrame."""

import warnings
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import yaml

from rarefed.client import StudyLike, as_study
from rarefed.result import Result
from rarefed.simulation import simulate as simulating
from rarefed.simulation import sites
from rarefed.simulation.federation import local_federation
from rarefed_node.data import draft as drafting
from rarefed_node.data.formats import memory
from rarefed_node.data.table import Table
from rarefed_node.site_file import Rule, SiteFile
from rarefed_shared import documents
from rarefed_shared.errors import InputError


class Draft(dict[str, Any]):
    """A study to edit. It prints as a study's file, with why each other column was left out."""

    def __init__(self, text: str) -> None:
        super().__init__(documents.tree_of(text.encode(), "The draft"))
        lines = (line.strip() for line in text.splitlines())
        self.notes = [line.removeprefix("# ") for line in lines if line.startswith("#")]

    def __repr__(self) -> str:
        content = yaml.safe_dump(
            dict(self), sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        return content + "".join(f"# {note}\n" for note in self.notes)


def _table(frame: pd.DataFrame) -> Table:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Give a pandas DataFrame, not a {type(frame).__name__}.")
    return memory.read(frame, list(map(str, frame.columns)))


def draft(
    frame: pd.DataFrame, target: str, site_column: str | None = None, name: str = "study"
) -> Draft:
    """Proposes a study. Likely identifiers are left out, and so is the `site_column`."""
    site = SiteFile(source=Path(), columns={site_column: Rule(absent=True)} if site_column else {})
    return Draft(drafting.draft(site, target, name, _table(frame)))


def simulate(
    study: StudyLike,
    frame: pd.DataFrame,
    site_column: str,
    patient_id: str | None = None,
    policy: Literal["open", "default"] = "open",
    min_rows: int = 5,
) -> Result:
    """Runs the study on a real federation on this machine, which is gone when this returns.

    With the `default` policy, sites release only what real nodes would.
    """
    if policy not in sites.POLICIES:
        raise InputError('`policy` is "open" or "default".')
    asked, table = as_study(study), _table(frame)
    source = SiteFile(source=Path(), patient_id=patient_id)
    with local_federation() as federation:
        folder, rules = federation.folder / "sites", sites.POLICIES[policy]
        files, left_out, doubts = sites.from_table(
            asked, source, site_column, min_rows, rules, folder, table
        )
        simulating.check_study(asked, files)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        with federation.enrol(files, with_api=False) as client:
            run = simulating.run_study(federation, client, asked, lambda _: None)
            return simulating.result(client, run.id, files, left_out)
