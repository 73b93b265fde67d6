"""Made-up sites with dates and source columns, and references for their figures."""

import numpy as np
import pandas as pd
from scipy.special import expit

from rarefed_aggregator.pages import report
from rarefed_aggregator.run import results
from tests.support import cohorts
from tests.support.figures import DEFAULT_POLICY
from tests.support.world import World

COLUMNS = {"weight": {"type": "number"}, "height": {"type": "number"}, "seen": {"type": "date"}}
BMI = {"bmi": {"type": "number", "formula": "weight / (height / 100) ** 2"}}
QUICK = {
    "rounds": 2,
    "local_steps": 8,
    "hidden": [],
    "sparsity": 0,
    "weight_decay": 0.1,
    "learning_rate": 0.05,
}
SIZES = {"north": 500, "south": 400, "west": 300}
OPEN_POLICY = DEFAULT_POLICY | {"min_cell": 1}


def frame(rows, seed):
    random, table = np.random.default_rng([seed, 1]), cohorts.frame(rows, seed)
    days = pd.to_timedelta(random.integers(0, 1800, rows), "D")
    return table.assign(
        weight=np.where(random.random(rows) < 0.1, np.nan, random.normal(78, 12, rows).round(1)),
        height=random.normal(170 + 4 * seed, 9, rows).round(),
        seen=pd.Timestamp("2019-01-01") + days,
        score=expit(-1.2 + (table.age - 60) / 12 + random.normal(0, 0.8, rows)).round(2),
    )


def frames(sizes=SIZES):
    return {name: frame(rows, seed) for seed, (name, rows) in enumerate(sizes.items())}


def world(folder, tables, policy=DEFAULT_POLICY):
    return World(folder, policy=policy, frames=tables)


def together(tables):
    return pd.concat([rows.assign(site=name) for name, rows in tables.items()], ignore_index=True)


def finish(world, study, sites=None, earlier=()):
    run = world.begin(study, sites, earlier).advance()
    assert run.status == "finished", run.error
    view = results.view(run, {})
    assert "For the authors to write" in report.render(view, [])
    return view


def delong(event, first, second):
    """The difference of two AUROCs and its variance, from every pair (DeLong et al., 1988)."""
    event, wins = np.asarray(event, bool), []
    for risks in map(np.asarray, (first, second)):
        wins.append((np.sign(np.subtract.outer(risks[event], risks[~event])) + 1) / 2)
    gain = wins[0] - wins[1]
    return gain.mean(), sum(gain.mean(axis).var(ddof=1) / gain.shape[1 - axis] for axis in (0, 1))


def within_sites(rows, first, second):
    """The same as a mean over sites weighted by rows, with its standard error."""
    sites = [
        (len(own), *delong(own.outcome, own[first], own[second])) for _, own in rows.groupby("site")
    ]
    sizes, gains, variances = np.array(sites).T
    return sizes @ gains / sizes.sum(), np.sqrt(sizes**2 @ variances) / sizes.sum()
