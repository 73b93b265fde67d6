"""A hospital whose export and studies change between runs."""

import io
import zipfile
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd

from rarefed_aggregator.run import results
from tests.support import cohorts, figures
from tests.support.readings import profile_of
from tests.support.world import World

AGE, CHOL = 0, 1  # among the inputs


class Hospital:
    """The site "a", whose export changes, beside two that stay as they are."""

    def __init__(self, folder, site):
        self.folder, self.site = folder, site
        self.world = World(folder, dict.fromkeys("abc", 100), figures.DEFAULT_POLICY)

    def run(self, rows, sites=None, **changes):
        cohorts.write_site(self.folder / "a", rows, figures.DEFAULT_POLICY, **self.site)
        run = self.world.begin(
            cohorts.quick({"rounds": 1}, **{"test_fraction": 0} | changes), sites
        ).advance()
        assert run.status == "finished", run.error
        return results.view(run, {}), profile_of(self.world)

    def held_back(self):
        with self.world.states["a"].store.transaction() as db:
            query = "SELECT figures FROM ledger WHERE kind = 'held back' AND run_id = ?"
            return [row[0] for row in db.execute(query, (self.world.run.id,))]


def ranged(**ranges):
    narrowed = {name: {"type": "number", "range": bounds} for name, bounds in ranges.items()}
    return {"features": cohorts.FEATURES | narrowed}


def edited(rows, random, month):
    """With any number of rows added, corrected and removed. Often that is very few."""

    def some():
        count = int(random.choice([0, 0, 1, 2, 4, 6, len(rows) // 8]))
        return random.choice(len(rows), count, replace=False)

    rows = rows.copy()
    for column in ("age", "chol"):
        places = some()
        rows.loc[places, column] = cohorts.frame(len(places), month)[column].to_numpy()
    places = some()[: random.integers(3)]
    rows.loc[places, "outcome"] = (rows.outcome[places] == 0).astype(int)
    new = cohorts.frame(len(some()) + random.integers(3), 1000 + month)
    return pd.concat([rows.drop(some()[: random.integers(len(new) + 1)]), new], ignore_index=True)


def check_planted(folder, seed):
    """Patients with telling values come and go, under random studies and edits. No two runs then
    differ by a few patients in a number's sum or in a class."""
    random = np.random.default_rng(seed)
    hospital = Hospital(folder, {"patient_id": "mrn"} if seed % 2 else {})
    rows, seen, planted = cohorts.frame(int(random.integers(60, 400)), seed), [], []
    rows.loc[:11, ["age", "chol"]] = np.nan  # so that the counts of these two are exact
    entered = []
    for month in range(5):
        if random.random() < 0.7:
            planted.append(100 + month + random.random())
            rows = edited(rows, random, month) if random.random() < 0.5 else rows
            one = cohorts.frame(1, 500 + month).assign(
                age=planted[-1], chol=4 * planted[-1], outcome=2
            )
            rows = pd.concat([rows, one], ignore_index=True)
        classes = [{"well": [0, 2], "ill": [1]}, {"well": [0], "ill": [1, 2]}][random.integers(2)]
        run, sums = hospital.run(
            rows,
            ["abc", "ab"][random.integers(2)],
            target={"column": "outcome", "classes": classes},
            seed=int(random.integers(2)),
            **ranged(age=[18, random.uniform(99, 106)], chol=[0, random.choice([380, 410, 500])]),
        )
        seen.append((run, sums))
        entered.append(hospital.world.responders["a"]._worker._runs[run.id].gate.site.cohort)
    for pair in combinations(entered, 2):
        for name in ("age", "chol"):
            ours, theirs = (
                Counter(one.columns[name][one.columns[name] > 0].tolist()) for one in pair
            )
            apart = max((ours - theirs).total(), (theirs - ours).total())
            assert not 0 < apart < 5 or hospital.site  # with identifiers, patients are what counts
    for (one, ours), (other, theirs) in combinations(seen, 2):
        for total in abs(ours - theirs)[[AGE, CHOL], 1]:
            assert not any(abs(total - k * value) < 1e-3 for value in planted for k in (1, 4))
        counts = [run.sites["a"].class_counts for run in (one, other)]
        assert not all(counts) or not any(
            0 < abs(counts[0][k] - counts[1][k]) < 5 for k in counts[0]
        )


def save_model(model, folder):
    zipfile.ZipFile(io.BytesIO(model.archive())).extractall(folder)
