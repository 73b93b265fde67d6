"""What a model could do if all sites' rows were in one place, on the federation's own splits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rarefed_node.data.cohort import Cohort
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import Trainer
from rarefed_shared import outcomes
from rarefed_shared.model import inputs
from rarefed_shared.results import Assessment
from rarefed_shared.stats.metrics import TWO_CLASSES, measure
from rarefed_shared.steps.site import TEST, TRAINING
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
    sites = [SiteData(name, study, cohort, Trainer()) for name, cohort in cohorts.items()]
    matrices = []
    for place, site in enumerate(sites):
        values = [one.values(site.columns[one.feature]) for one in inputs.unscaled(study.features)]
        indicators = np.tile(np.eye(len(sites))[place], (len(site.y), 1))
        matrices.append(np.column_stack([*values, indicators]))
    estimator.fit(
        np.vstack([x[site.rows(TRAINING)] for site, x in zip(sites, matrices, strict=True)]),
        np.concatenate([site.y[site.rows(TRAINING)] for site in sites]),
    )
    outcome, rule, assessments = outcomes.of(study), Threshold(), {}
    for site, matrix in zip(sites, matrices, strict=True):
        raw = np.log(estimator.predict_proba(matrix).T + 1e-12)
        training, test = site.rows(TRAINING), site.rows(TEST)
        calibration = outcome.calibrate_at_site(
            site.y[training], raw[:, training], outcome.uncalibrated(rule), (), rule
        )
        risks = outcome.risks(raw[:, test], calibration)
        scored = outcome.summarise(site.y[test], risks, calibration)
        assessments[site.name] = measure(Assessment, scored.figures(), TWO_CLASSES)
    return assessments
