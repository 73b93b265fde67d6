"""The default recipe on generated cohorts, beside how its model does on fresh rows of each site."""

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from rarefed.simulation import synthetic
from rarefed.simulation.in_process import federate
from rarefed_node.data.cohort import Cohort
from tests.support import cohorts

FRESH_ROWS = 15_000


def _cohort(rows, older, intercept, signal, random):
    table, log_odds = synthetic._patients(rows, older, 0, random)
    columns = {}
    for name, feature in synthetic.FEATURES.items():
        values = table[name].to_numpy(zero_copy_only=False)
        if feature.values:
            values = (values[:, None] == np.array(feature.values)).argmax(axis=1)
        columns[name] = values.astype(float)
    risk = expit(intercept + signal * (log_odds - 1.7))
    return Cohort(columns, (random.random(rows) < risk).astype(np.intp))


def trial(seed, sites, rows, signal=1):
    """The cross-validated AUROC, its interval, and the final model's AUROC on fresh rows.

    About one row in ten is an event. With no `signal`, the features are pure noise.
    """
    random, own, fresh = np.random.default_rng([seed, sites, rows]), {}, {}
    for name in map(str, range(sites)):
        site = random.normal(0, 3), random.normal(-2.3, 0.3), signal, random
        own[name], fresh[name] = _cohort(rows, *site), _cohort(FRESH_ROWS, *site)
    study = cohorts.study(
        features=synthetic.FEATURES, evaluation={"local_baseline": False}, seed=seed
    )
    run, model = federate(study, own, min_cell=5)
    areas = [
        roc_auc_score(one.outcomes, model.predict(one.columns)[0][1]) for one in fresh.values()
    ]
    return run.within_site_auroc, *run.within_site_interval, np.mean(areas)
