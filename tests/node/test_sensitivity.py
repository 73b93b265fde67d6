"""One patient, with any values and any number of rows, moves no step by more than it declares."""

import numpy as np
import pandas as pd
import pytest

from rarefed_node import site_file
from rarefed_node.data.cohort import Cohort
from rarefed_node.gate import noise
from rarefed_shared.plan.proof import tensors_digest
from rarefed_shared.steps.private.gauge import pair_terms
from tests.support import cohorts, private

EXTREMES = {
    "age": [18, 110, 17, 1e9, np.nan, 64],
    "chol": [0, 1000, -5, 1e11, np.nan, 220],
    "smoker": [0, 1, np.nan],
    "sex": ["female", "male", None],
    "days": [0, 1, 1004, 1005, 1006, 1e7, np.nan],
    "status": [0, 1, 2],
}
TARGETS = {"two": cohorts.TARGET, "three": private.THREE, "timed": cohorts.TIMED}


def table(rows, seed, target):
    frame = cohorts.timed(cohorts.frame(rows, seed))
    frame["outcome"] += (frame.age > 75) * (target == "three")
    return frame.assign(mrn=frame.mrn[np.arange(rows) // 1.3].to_numpy())  # some have two rows


def patient(random, rows, classes):
    """Their rows are all alike, which moves a sum the most, or all drawn."""
    drawn = random.choice([1, rows])
    choices = EXTREMES | {"outcome": [*range(classes), np.nan]}
    cells = {
        n: [one[k] for k in random.integers(len(one), size=drawn)] for n, one in choices.items()
    }
    return pd.concat([pd.DataFrame(cells)] * (rows // drawn)).assign(mrn=f"X{random.integers(99)}")


def forged(tensors, random):
    """As an aggregator that has the run's key could send them."""
    wild = [0, 1e30, -1e30, np.inf, np.nan, 50]
    return {name: random.choice(wild, one.shape).astype(one.dtype) for name, one in tensors.items()}


@pytest.mark.parametrize("has_ids", [True, False], ids=["patients", "rows"])
@pytest.mark.parametrize(
    ("goal", "target"),
    [(g, t) for g in private.GOALS for t in TARGETS if (g, t) != ("validate", "three")],
)
def test_no_patient_moves_a_step_beyond_its_bound(tmp_path, monkeypatch, goal, target, has_ids):
    private.seed_noise(monkeypatch, 0)
    random = np.random.default_rng(list(f"{goal} {target} {has_ids}".encode()))
    study = private.study(
        target=TARGETS[target],
        features=private.FEATURES
        | {"both": {"type": "number", "formula": "chol / age", "range": [0, 60]}},
        include=["missing(age) or age != 64"],
        evaluation={"subgroups": ["sex"]},
        **private.GOALS[goal],
    )

    def site(rows):
        path = cohorts.write_site(tmp_path, rows, **{"patient_id": "mrn"} if has_ids else {})
        return private.site("a", study, Cohort.load(site_file.load(path), study))

    rows = table(60, 0, target)
    sites = {"a": site(rows), "b": site(table(2500, 1, target))}
    counts = random.choice([1, 2, 25], 8) if has_ids else [1] * 8
    added = [patient(random, count, len(study.classes)) for count in counts]
    added += [] if has_ids else [rows[:1]]  # a second patient just like the first
    neighbours = [site(pd.concat([rows[:30], one, rows[30:]])) for one in added]
    nearest, sides = {}, [set() for _ in neighbours]
    for brief, tensors, _ in private.steps(study, sites):
        sensitivity = noise.declared(brief)
        if brief.step.kind == "gradient" and brief.step.iteration not in (1, 2, brief.step.steps):
            continue
        for sent in (tensors, forged(tensors, random))[: 1 + bool(tensors)]:
            asked = brief.model_copy(update={"tensors": tensors_digest(sent)})
            without = noise.exact_terms(asked, sites["a"], sent).parts
            for neighbour, moved in zip(neighbours, sides, strict=True):
                for name, part in noise.exact_terms(asked, neighbour, sent).parts.items():
                    change = np.linalg.norm(part - without[name])
                    share = change / sensitivity.parts[name].in_fixed_point
                    assert share <= 1, (brief.step.kind, name)
                    nearest[brief.step.kind] = max(share, nearest.get(brief.step.kind, 0))
                    moved |= {sensitivity.side} if share > 1e-4 else set()
    assert not any({"training", "test"} <= one for one in sides)
    assert min(nearest.values()) > 0.3 and max(nearest.values()) > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_no_patient_moves_the_pairs_of_a_site_by_more_than_their_weight(seed):
    random, worst = np.random.default_rng(seed), 0
    for _ in range(300):
        rows, own = random.integers(1, 30), random.integers(1, 4)
        risks, event = (
            random.integers(0, 4, rows + own) / 4,
            random.random(rows + own) < random.random(),
        )
        weights = np.append(random.choice([0.1, 1], rows), np.full(own, 1 / own))
        before = pair_terms(risks[:rows], event[:rows], weights[:rows])
        worst = max(worst, *np.abs(np.subtract(pair_terms(risks, event, weights), before)))
    assert 0.7 < worst <= 1
