"""What the node refuses whatever the aggregator asks, and whatever its operator has approved."""

from collections.abc import Iterator

import numpy as np

from rarefed_node.data.cohort import Cohort
from rarefed_node.data.table import loose_key
from rarefed_node.site_file import Policy, SiteFile
from rarefed_node.work.site import Site
from rarefed_shared import recipes, sums
from rarefed_shared.errors import ForbiddenError
from rarefed_shared.steps import Brief, Evaluate, Train, jobs_of
from rarefed_shared.study import Study
from rarefed_shared.wire.frames import Tensors


def against_columns(site: SiteFile, study: Study) -> Iterator[str]:
    allowed = site.policy.columns and {loose_key(name) for name in site.policy.columns}
    identifiers = {loose_key(name) for name in (site.patient_id, site.one_row_per) if name}
    for name in study.columns:
        if (local := site.local_name(name)) is None:
            continue
        if loose_key(local) in identifiers:
            yield f'"{name}" is the site\'s patient identifier, which no study may use.'
        elif allowed is not None and loose_key(local) not in allowed:
            yield f'"{name}" is not among the columns that the site allows (policy.columns).'


def against_rows(policy: Policy, cohort: Cohort) -> Iterator[str]:
    if cohort.count_patients() < max(policy.min_rows, 1):
        yield f"it has fewer than {policy.min_rows} patients with an outcome (policy.min_rows)."


def refuse(objections: Iterator[str]) -> None:
    if found := list(objections):
        raise ForbiddenError("\n".join(found))


def against_brief(policy: Policy, name: str, brief: Brief) -> Iterator[str]:
    study, step = brief.study, brief.step
    visiting = isinstance(step, Evaluate) and not step.pooled
    named = study.federation.sites or brief.roster
    if name not in brief.members or not (
        visiting or {*brief.members} <= {*brief.roster} <= {*named}
    ):
        yield "the step's sites are not the study's."
    if policy.require_masking and not study.masked(len(brief.roster)):
        yield "it takes part only in masked runs (policy.require_masking)."
    if brief.rounds > policy.max_rounds:
        yield f"it allows at most {policy.max_rounds:,} rounds (policy.max_rounds)."
    if getattr(step, "round", 0) > brief.rounds:
        yield "the step is past the rounds that were planned."
    if any(one.feature not in study.features for one in brief.scaling or ()):
        yield "the scaling names a column that the study does not."
    tried = {job.settings for job in jobs_of(step)}
    if not all(recipes.allows(study, settings) for settings in tried):
        yield "the step's training settings are not those of the study."
    sizes = [brief.network(one).size for one in tried or recipes.candidates(study, 1000, 1)]
    if max(sizes) > policy.max_parameters or 8 * sums.length(sums.layout(brief)) > sums.MAX_BYTES:
        yield f"it allows at most {policy.max_parameters:,} parameters (policy.max_parameters)."


def against_work(policy: Policy, site: Site, brief: Brief, models: Tensors) -> Iterator[str]:
    rows, work = len(site.split.training), 0
    if rows < policy.min_cell:
        yield f"it would train on fewer than {policy.min_cell} rows (policy.min_cell)."
    for job in jobs_of(brief.step):
        size, weights = brief.network(job.settings).size, models.get(job.model)
        if weights is None or weights.shape != (size,) or weights.dtype != np.float32:
            yield "the weights that it was sent do not fit the model."
            return
        drawn = job.settings.steps(rows) * job.settings.batch_size
        if isinstance(brief.step, Train) and drawn < policy.min_cell:
            yield f"a round would train on fewer than {policy.min_cell} rows (policy.min_cell)."
            return
        work += drawn * size
    if work > policy.max_work:
        yield f"a round is more work than it allows (policy.max_work is {policy.max_work:.3g})."
