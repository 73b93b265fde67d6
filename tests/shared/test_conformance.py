"""What every outcome and every learner must satisfy. A new one adds a line to its table."""

from typing import get_args

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import log_softmax

from rarefed.prediction import RiskModel
from rarefed.simulation.in_process import federate
from rarefed_node.gate.gate import Gate
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import Trainer
from rarefed_shared import learners, outcomes
from rarefed_shared.model.onnx_export import to_onnx
from rarefed_shared.outcomes import intercepts
from rarefed_shared.plan.messages import Brief
from rarefed_shared.plan.plan import Plan
from rarefed_shared.steps.profile import Profile
from rarefed_shared.steps.step import Step
from rarefed_shared.study import Recipe
from tests.support import cohorts, private
from tests.support.world import World


def three_classes(rows):
    return rows.assign(outcome=rows.outcome + (rows.age > 75))


# A study's target, and what makes made-up rows fit it.
OUTCOMES = {
    "two classes": (cohorts.TARGET, lambda rows: rows),
    "three classes": (
        {"column": "outcome", "classes": {f"c{n}": [n] for n in range(3)}},
        three_classes,
    ),
    "time to event": (cohorts.TIMED, cohorts.timed),
}
# The keys of a study that pick a learner, and keep it quick.
LEARNERS = {
    "regression": {"recipe": "regression"},
    "average": {"recipe": "default", "training": {"rounds": 2, "local_steps": 6}},
    "searching network": {
        "recipe": "default",
        "training": {"rounds": 2, "local_steps": 6, "hidden": [4]},
    },
    "fixed network": {
        "recipe": "paper-balanced-mixup",
        "training": {
            "rounds": 2,
            "local_steps": 6,
            "hidden": [8, 4],
            "scaling": "federation-zscore",
        },
    },
}
every_outcome = pytest.mark.parametrize("outcome", OUTCOMES)
every_learner = pytest.mark.parametrize("learner", LEARNERS)


def case(outcome, learner="fixed network"):
    target, fit = OUTCOMES[outcome]
    frames = {
        name: fit(rows.fillna(200)) if learner == "regression" else fit(rows)
        for name, rows in cohorts.frames().items()
    }
    if learner == "private":  # its noise is fresh in each run, so no two runs are compared here
        return private.study(100, target=target), frames
    return cohorts.study(target=target, **LEARNERS[learner]), frames


def test_the_table_has_every_learner():
    listed = {learners.of(cohorts.study(**keys)) for keys in LEARNERS.values()}
    assert listed >= {learners.of(cohorts.study(recipe=one)) for one in get_args(Recipe)}


@every_outcome
def test_derivatives_match_finite_differences(outcome):
    study, frames = case(outcome)
    kind, y = outcomes.of(study), SiteData("", study, cohorts.cohort(frames["north"]), Trainer()).y
    weights = 1 if kind.weights(y) is None else kind.weights(y)
    raw = np.random.default_rng(0).normal(0, 1.5, (kind.outputs, len(y)))
    observed, expected, curvature = kind.derivatives(y, raw)
    for k, nudge in enumerate(1e-4 * np.eye(kind.outputs)[:, :, None]):
        rise = kind.losses(y, raw + nudge).sum() - kind.losses(y, raw - nudge).sum()
        assert expected[k] - observed[k] == pytest.approx(rise / 2e-4, rel=1e-5)
        above, below = (kind.derivatives(y, raw + sign * nudge) for sign in (1, -1))
        bend = (above.expected - above.observed - below.expected + below.observed) / 2e-4
        np.testing.assert_allclose(curvature[k], bend, rtol=1e-5)

    zero = np.zeros(kind.outputs)
    fitted = intercepts.fit(kind, y, raw, zero, 1e-9, 1e-9)
    np.testing.assert_allclose(*kind.derivatives(y, raw + fitted[:, None])[:2], rtol=1e-6)

    slopes = np.array([0.125, 1, 8])
    best = [s * raw + intercepts.fit(kind, y, s * raw, zero, 1e-9, 1e-9)[:, None] for s in slopes]
    exact = [
        -(weights * log_softmax(one, axis=0)[kind.strata(y), np.arange(len(y))]).sum()
        for one in best
    ]
    np.testing.assert_allclose(kind.refitted_losses(y, raw, slopes), exact, atol=0.05)


@every_outcome
@pytest.mark.parametrize("learner", [*LEARNERS, "private"])
def test_onnx_torch_and_the_explanation_match_numpy(outcome, learner):
    study, frames = case(outcome, learner)
    sites = {name: cohorts.cohort(rows) for name, rows in frames.items()}
    _, model = federate(study, sites)
    assert bool(model.card.additive) == (learner == "average")
    rows = frames["west"]
    feed = {name: rows[[name]].to_numpy(np.float32) for name in ("age", "chol", "smoker")}
    feed["sex"] = rows[["sex"]].to_numpy(object)
    for site in (None,) if study.privacy else (None, "west"):
        (risks,) = onnxruntime.InferenceSession(to_onnx(model, site)).run(["risk"], feed)
        expected = model.predict(sites["west"].columns, site)[0]
        assert expected.std(axis=1).min() > 1e-4
        np.testing.assert_allclose(risks.T, expected[outcomes.of(study).reported_risks], atol=1e-5)
        loaded = RiskModel(model)
        logits = loaded.torch_module(site)(torch.from_numpy(loaded.inputs(rows, site)))
        np.testing.assert_allclose(logits.softmax(1).detach().T, expected, atol=1e-5)
        lower, higher = expected if len(expected) == 2 else np.sort(expected, axis=0)[-2:]
        np.testing.assert_allclose(
            loaded.explain(rows, site).sum(axis=1), np.log(higher / lower), atol=1e-5
        )


@every_outcome
@every_learner
@pytest.mark.slow
def test_a_crash_schedule_changes_nothing(tmp_path, outcome, learner):
    study, frames = case(outcome, learner)
    world = World(tmp_path, frames=frames)
    calm = world.begin(study).advance()
    assert calm.status == "finished" and calm.results["north"].performance.local
    run = world.begin(study).endure(outcome + learner)
    assert (run.training.findings, run.model_sha256) == (calm.training.findings, calm.model_sha256)
    assert (run.results, run.pooled, run.regression) == (calm.results, calm.pooled, calm.regression)


def test_a_step_that_says_nothing_of_itself_cannot_be_made():
    class Careless(Step):
        pass

    with pytest.raises(TypeError, match=r"check.*cost.*releases"):
        Careless()


@pytest.mark.parametrize("forgotten", ["release", "part"])
def test_the_gate_lets_out_nothing_that_a_step_has_not_declared(monkeypatch, forgotten):
    declared = Profile.releases

    def releases(step, context):
        listed = declared(step, context)
        listed["rows"].summed.pop("has_stratum") if forgotten == "part" else listed.pop("moments")
        return listed

    monkeypatch.setattr(Profile, "releases", releases)
    study = cohorts.quick()
    plan = Plan(study=study, roster=("a",)).start({}).plan
    gate = Gate(SiteData("a", study, cohorts.cohort(cohorts.frame(50)), Trainer()), 5)
    with pytest.raises((AssertionError, KeyError), match=r"moments|does not declare"):
        gate.answer(
            Brief(run_id="0" * 12, plan=plan, tensors="", keys={"a": ""}, members=("a",)), {}, b""
        )
