"""The operator's preflight: every problem of the site's data with a study, at once."""

import numpy as np

from rarefed_node import views
from rarefed_node.control import floors, limits
from rarefed_node.data import sanity
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.problems import Audience, DataError, NotNowError
from rarefed_node.data.reading import Reading
from rarefed_node.data.settling import StillWrittenError
from rarefed_node.gate import columns
from rarefed_node.site_data import SiteData
from rarefed_node.site_file import SiteFile
from rarefed_node.training.trainer import Trainer
from rarefed_shared.columns import name_key
from rarefed_shared.study import Study


def check(file: SiteFile, study: Study, audience: Audience) -> views.Check:
    problems = list(limits.against_columns(file, study))
    problems += [f"The site: {one}" for one in limits.against_privacy(file.policy, study)]
    try:
        cohort, interpreted = Cohort.read(file, study)
    except DataError as error:
        return views.Check(ok=False, problems=[*problems, error.tell(audience)])
    except StillWrittenError:
        raise
    except NotNowError as error:
        return views.Check(ok=False, problems=[*problems, str(error)])
    table = interpreted.table
    problems += [fault.located(table.name, audience) for fault in interpreted.faults]

    used = set(map(name_key, study.sources))
    warnings = [
        one.located(table.name, audience) for one in sanity.warnings(interpreted, file, study)
    ]
    warnings += [
        f'The site file maps "{name}", which this study does not use.'
        for name in file.columns
        if name_key(name) not in used
    ]
    counts = np.bincount(cohort.outcomes, minlength=len(study.classes)).tolist()
    class_counts = dict(zip(study.classes, counts, strict=True))
    if len(cohort.outcomes) or not interpreted.faults:
        problems += [
            f"The site: {one}" for one in limits.against_rows(file.policy, cohort.count_patients())
        ]
    if len(cohort.outcomes):
        faulty = {name for name in cohort.columns if _has_fault(file, name, interpreted)}
        site = SiteData("", study, cohort, Trainer())
        problems += [f"The site: {one}" for one in floors.against_site(file.policy, site)]
        warnings += [
            one.message
            for one in columns.warnings(site, {}, 1)
            if not (one.code == "empty-column" and one.column in faulty)
        ]
        warnings += [f'No row is of class "{name}".' for name, n in class_counts.items() if not n]
    return views.Check(
        ok=not problems,
        problems=problems,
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
