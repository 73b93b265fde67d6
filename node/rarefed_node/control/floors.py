"""Training from whose updates single rows could be worked out is refused.

After few steps on few rows, a unit that only one row has fired holds that row. Wide or deep layers
and a high rate make such units common.
"""

from collections.abc import Iterator

from rarefed_node.site_data import SiteData
from rarefed_node.site_file import Policy
from rarefed_shared import recipes
from rarefed_shared.steps.site import TRAINING, Rows
from rarefed_shared.steps.train import Train
from rarefed_shared.study import Study
from rarefed_shared.training import Settings

_ANY_ROWS = 10**9


def _against_settings(policy: Policy, settings: Settings, rows: int) -> Iterator[str]:
    if max(settings.hidden, default=0) > policy.max_width:
        yield f"it allows layers of at most {policy.max_width:,} units (policy.max_width)."
    if len(settings.hidden) > policy.max_layers:
        yield f"it allows at most {policy.max_layers} hidden layers (policy.max_layers)."
    if settings.learning_rate > policy.max_learning_rate:
        yield f"it allows a rate of up to {policy.max_learning_rate:g} (policy.max_learning_rate)."
    if settings.batch_size < policy.min_batch_size:
        yield f"it needs batches of {policy.min_batch_size} rows or more (policy.min_batch_size)."
    if settings.steps(rows) < policy.min_steps:
        yield f"it needs {policy.min_steps} steps or more in a round (policy.min_steps)."


def against_study(policy: Policy, study: Study, training_rows: int = _ANY_ROWS) -> Iterator[str]:
    """With no rows given, what it would refuse however many it had."""
    if study.recipe == "regression" or study.privacy:
        return iter(())
    held_out = recipes.searches(study) + bool(study.folds)
    rows = max(
        training_rows - training_rows * held_out // (study.folds or recipes.TRAINING_FOLDS), 1
    )
    candidates = recipes.candidates(study, max(training_rows, 1), 1)
    return iter(
        dict.fromkeys(
            one for settings in candidates for one in _against_settings(policy, settings, rows)
        )
    )


def depends_on_rows(policy: Policy, study: Study) -> bool:
    """Whether it could refuse the study for having few rows, though not fewer than `min_rows`."""
    rows = int(policy.min_rows * (1 - (study.test_fraction or 0)))
    return rows < policy.min_update_patients or any(against_study(policy, study, rows))


def against_site(policy: Policy, site: SiteData) -> Iterator[str]:
    if site.study.goal != "train" or site.study.privacy:
        return
    rows, fewest = site.rows(TRAINING), policy.min_update_patients
    if site.cohort.count_patients(rows) < fewest:
        yield f"it needs {fewest} patients to train on (policy.min_update_patients)."
    yield from against_study(policy, site.study, len(rows))


def against_round(policy: Policy, step: Train, site: SiteData) -> Iterator[str]:
    """The federation's size has settled what the study left open."""
    kinds = {(job.settings, len(site.rows(Rows("training", job.held_out)))) for job in step.jobs}
    objections = {one for kind in kinds for one in _against_settings(policy, *kind)}
    fewest = min(min(rows, one.steps(rows) * one.batch_size) for one, rows in kinds)
    if policy.min_cell > 1 and fewest < policy.min_cell:
        objections.add(
            f"a round would train on fewer than {policy.min_cell} rows (policy.min_cell)."
        )
    return iter(sorted(objections))
