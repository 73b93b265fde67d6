"""Private studies, and runs of them in which a test sees each step."""

import numpy as np

from rarefed_node.gate import noise
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import Trainer
from rarefed_shared import accounting
from rarefed_shared.plan.messages import Brief
from rarefed_shared.plan.plan import Plan
from rarefed_shared.plan.proof import tensors_digest
from rarefed_shared.sums import Vector
from tests.support import cohorts

FEATURES = cohorts.FEATURES | {"chol": {"type": "number", "range": [0, 1000]}}
SIZES = {"north": 900, "south": 600, "west": 400}
FORMULA = {"formula": "logistic(-2 + (age - 60) / 10 + smoker)"}
THREE = {"column": "outcome", "classes": {f"c{n}": [n] for n in range(3)}}
GOALS = {
    "train": {},
    "describe": {"goal": "describe"},
    "validate": {"goal": "validate", "model": FORMULA},
}


def study(epsilon=3, **changes):
    keys = {"features": FEATURES, "evaluation": {"local_baseline": False}}
    return cohorts.study(privacy={"epsilon": epsilon}, **keys | changes)


def seed_noise(monkeypatch, seed, factor=1):
    """Rounded normal noise in place of the system's, so that a test of accuracy repeats."""
    random, real = np.random.default_rng(seed), accounting.gaussian

    def gaussian(scale):
        if scale == 1:  # the accountant's
            return real(scale)
        return lambda terms: (
            terms + np.rint(random.normal(0, factor * scale, len(terms))).astype(int)
        )

    monkeypatch.setattr(accounting, "gaussian", gaussian)


def site(name, asked, cohort):
    return SiteData(name, asked, cohort, Trainer())


def steps(asked, sites):
    """Each step's brief and tensors, and the noisy terms of each site."""
    plan, tensors, _ = Plan(study=asked, roster=tuple(sites)).start({})
    while plan.step:
        keys, digest = dict.fromkeys(sites, ""), tensors_digest(tensors)
        brief = Brief(run_id="0" * 12, plan=plan, tensors=digest, keys=keys, members=plan.roster)
        sent = {name: noise.noisy_terms(brief, rows, tensors) for name, rows in sites.items()}
        yield brief, tensors, sent
        total = Vector(brief.layout, sum(one.values for one in sent.values()), sites)
        plan, tensors, _ = plan.advance(tensors, total)
