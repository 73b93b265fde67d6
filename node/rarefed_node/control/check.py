"""The operator's preflight: every problem of the site's data with a study, at once."""

from collections.abc import Iterable, Iterator

import numpy as np

from rarefed_node import views
from rarefed_node.control import floors, limits
from rarefed_node.data import sanity
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.problems import DataError, NotNowError
from rarefed_node.data.reading import Reading
from rarefed_node.data.settling import StillWrittenError
from rarefed_node.gate import columns
from rarefed_node.site_data import SiteData
from rarefed_node.site_file import Policy, SiteFile
from rarefed_node.training.trainer import Trainer
from rarefed_shared.columns import name_key
from rarefed_shared.plan.plan import Plan
from rarefed_shared.steps.site import TRAINING
from rarefed_shared.steps.train import Train
from rarefed_shared.study import Study


def plan_for(study: Study) -> Plan:
    """Of a study whose run has not been seen, with two sites unless it names its own."""
    return Plan(study=study, roster=study.federation.sites or ("one", "another"))


def plan_of(asked: views.AskedStudy) -> Plan:
    plan = Plan(study=asked.study, mode=asked.mode, roster=tuple(asked.sites))
    return plan.model_copy(update={"added_rounds": max(asked.rounds_asked - plan.rounds, 0)})


def _against_work(policy: Policy, plan: Plan, site: SiteData) -> Iterator[str]:
    """The first step, and the first round of each stage that can be foreseen."""
    plan = plan.finding(training_rows=max(len(site.rows(TRAINING)), 1))
    first = plan.stages[0] if plan.mode == "together" else None
    trains = next((one for one in plan.stages if Train in one.steps and plan.trains), None)
    for stage in filter(None, (first, trains)):
        if step := stage.start(plan, {}).step:
            yield from limits.against_work(policy, plan, step, site)


def _of_site(objections: Iterable[str]) -> list[str]:
    return [f"The site: {one}" for one in objections]


def check(file: SiteFile, plan: Plan, of_budget: Iterable[str] = ()) -> views.Check:
    """It quotes cells, so it is only ever shown to the site's operator."""
    study = plan.study
    problems = list(limits.against_columns(file, study))
    problems += _of_site([*limits.against_plan(file.policy, plan), *of_budget])
    try:
        cohort, interpreted = Cohort.read(file, study)
    except DataError as error:
        return views.Check(ok=False, problems=[*problems, error.tell("values")])
    except StillWrittenError:
        raise
    except NotNowError as error:
        return views.Check(ok=False, problems=[*problems, str(error)])
    table = interpreted.table
    problems += [fault.located(table.name, "values") for fault in interpreted.faults]

    used = set(map(name_key, study.sources))
    warnings = [
        one.located(table.name, "values") for one in sanity.warnings(interpreted, file, study)
    ]
    warnings += [
        f'The site file maps "{name}", which this study does not use.'
        for name in file.columns
        if name_key(name) not in used
    ]
    counts = np.bincount(cohort.outcomes, minlength=len(study.classes)).tolist()
    class_counts = dict(zip(study.classes, counts, strict=True))
    if len(cohort.outcomes) or not interpreted.faults:
        problems += _of_site(limits.against_rows(file.policy, cohort.count_patients()))
    if len(cohort.outcomes):
        faulty = {name for name in cohort.columns if _has_fault(file, name, interpreted)}
        site = SiteData("", study, cohort, Trainer())
        if plan.trains:
            problems += _of_site(floors.against_site(file.policy, site))
        if not problems:
            problems += _of_site(_against_work(file.policy, plan, site))
        warnings += [
            one.message
            for one in columns.warnings(site, {}, 1)
            if not (one.code == "empty-column" and one.column in faulty)
        ]
        warnings += [f'No row is of class "{name}".' for name, n in class_counts.items() if not n]
    return views.Check(
        ok=not problems,
        problems=list(dict.fromkeys(problems)),
        warnings=warnings,
        rows=len(cohort.outcomes),
        without_outcome=cohort.without_outcome,
        excluded=dict(zip(study.exclusions, cohort.excluded, strict=False)),
        blank_rows=int(table.blank.sum()) + table.empty_lines,
        heading_rows=table.heading_rows,
        gathered_rows=int(np.count_nonzero(~table.blank)) - interpreted.count,
        class_counts=class_counts,
        columns=[
            views.ColumnCheck(
                name=name,
                source=file.local_name(name),
                gaps=int(np.isnan(values).sum()),
                out_of_range=int(np.count_nonzero(~np.isnan(cohort.strays.get(name, [])))),
            )
            for name, values in cohort.columns.items()
        ],
    )


def _has_fault(file: SiteFile, name: str, interpreted: Reading) -> bool:
    return any(fault.column == file.local_name(name) for fault in interpreted.faults)
