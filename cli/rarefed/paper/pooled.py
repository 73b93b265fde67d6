"""What a model could do if all sites' rows were in one place, on the federation's own splits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rarefed_node.data.cohort import Cohort
from rarefed_node.training.trainer import Trainer
from rarefed_node.work import fitting
from rarefed_node.work.release import Risks
from rarefed_node.work.site import Site
from rarefed_shared.model import inputs
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.results import Assessment
from rarefed_shared.stats.metrics import measure
from rarefed_shared.stats.scored import Scored
from rarefed_shared.study import Study
from rarefed_shared.training import Threshold


def logistic() -> Any:
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    steps = (SimpleImputer(keep_empty_features=True), StandardScaler())
    return make_pipeline(*steps, LogisticRegression(max_iter=1000))


def pooled(study: Study, cohorts: Mapping[str, Cohort], estimator: Any) -> dict[str, Assessment]:
    """Fits a scikit-learn estimator with an indicator for each site, then lets each site set its
    intercept and threshold as it does for the federated model."""
    sites = [Site(name, study, cohort, 1, Trainer()) for name, cohort in cohorts.items()]
    matrices = []
    for place, site in enumerate(sites):
        columns, rows = site.cohort.columns, len(site.cohort.outcomes)
        values = [one.values(columns[one.feature]) for one in inputs.unscaled(study.features)]
        matrices.append(np.column_stack([*values, np.tile(np.eye(len(sites))[place], (rows, 1))]))
    estimator.fit(
        np.vstack([x[site.split.training] for site, x in zip(sites, matrices, strict=True)]),
        np.concatenate([site.cohort.outcomes[site.split.training] for site in sites]),
    )
    plain, found = Calibration.identity(len(study.classes), Threshold()), {}
    for site, matrix in zip(sites, matrices, strict=True):
        scores, test = np.log(estimator.predict_proba(matrix).T + 1e-12), site.split.test
        calibration = fitting.own_calibration(
            scores[:, site.split.training], site.pool().counts, plain, None, Threshold()
        )
        risks = Risks.of(scores[:, test], site.cohort.outcomes[test], calibration)
        scored = Scored.from_rows(risks.risks, risks.truth, risks.labels)
        found[site.name] = measure(Assessment, scored)
    return found
