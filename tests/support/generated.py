"""The default recipe on generated cohorts, beside how its model does on fresh rows of each site."""

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from rarefed.simulation import synthetic
from rarefed.simulation.in_process import federate
from rarefed_node.data.cohort import Cohort
from rarefed_node.site_data import SiteData
from rarefed_shared.columns import Feature
from rarefed_shared.model.inputs import encode
from rarefed_shared.steps.context import Findings
from tests.support import cohorts

FRESH_ROWS = 15_000


def _features(labs):
    return synthetic.FEATURES | {f"lab_{n + 1}": Feature(type="number") for n in range(labs)}


def _cohort(rows, older, intercept, signal, random, labs=0):
    table, log_odds = synthetic._patients(rows, older, labs, random)
    columns = {}
    for name, feature in _features(labs).items():
        values = table[name].to_numpy(zero_copy_only=False)
        if feature.values:
            values = (values[:, None] == np.array(feature.values)).argmax(axis=1)
        columns[name] = values.astype(float)
    risk = expit(intercept + signal * (log_odds - 1.7))
    return Cohort(columns, (random.random(rows) < risk).astype(np.intp))


def trial(seed, sites, rows, signal=1):
    """The cross-validated AUROC, its interval, and the final model's AUROC on fresh rows.

    About 8% of the rows are events. With no `signal`, the features are pure noise.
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


def membership(seed, recipe, rows=200, intercept=-2.5):
    """How well a threshold on the loss tells the deaths that a model was trained on from others of
    the same site, at three sites with 30 features: an AUROC. Also the model's own on fresh rows."""
    random, own, fresh = np.random.default_rng([seed, rows]), {}, {}
    for name in "abc":
        site = random.normal(0, 3), random.normal(intercept, 0.3), 1, random, 22
        own[name], fresh[name] = _cohort(rows, *site), _cohort(5000, *site)
    keys = {"recipe": recipe, "seed": seed, "evaluation": {"local_baseline": False}}
    study = cohorts.study(features=_features(22), **keys)
    model, attacks, areas = federate(study, own, min_cell=5)[1], [], []
    for name, cohort in own.items():
        site = SiteData(name, study, cohort, None)
        scaling, trained = (
            site.inputs(Findings(scaling=model.card.federation.scaling)).scaling,
            site.split.training,
        )

        def scores(rows):
            raw = model.card.predictor.raw(model.weights, encode(rows.columns, scaling))  # noqa: B023
            return raw[1] - raw[0]

        members, others = scores(cohort)[trained[site.y[trained] == 1]], scores(fresh[name])
        areas.append(roc_auc_score(fresh[name].outcomes, others))
        attacks += list(
            np.sign(members[:, None] - others[fresh[name].outcomes == 1]).mean(axis=1) / 2 + 0.5
        )
    return np.mean(attacks), np.mean(areas)
