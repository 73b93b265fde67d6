"""Honest research is never blocked, and what it repeats gives no patient away."""

import numpy as np
import pytest

from tests.support import cohorts, exports, generated

BY_PATIENT = {"patient_id": "mrn"}


def test_planted_patients_show_in_no_difference(tmp_path):
    for seed in range(100, 124):
        exports.check_planted(tmp_path / str(seed), seed)


@pytest.mark.parametrize(
    ("size", "site"), [(20, {}), (20, BY_PATIENT), (30, {}), (200, BY_PATIENT), (2000, {})]
)
def test_twelve_monthly_exports_and_twenty_reruns_all_finish(tmp_path, size, site):
    hospital, rows, random = (
        exports.Hospital(tmp_path, site),
        cohorts.frame(size),
        np.random.default_rng(size),
    )
    for seed in range(20):
        names = random.choice(list(cohorts.FEATURES), random.integers(1, 5), replace=False)
        features = {name: cohorts.FEATURES[name] for name in names}
        run, _ = hospital.run(rows, features=features, seed=seed, test_fraction=0.2)
        assert run.sites["a"].rows == size and not hospital.held_back()
    used = []
    for month in range(12):
        rows = exports.edited(rows, random, month)
        used.append(hospital.run(rows, test_fraction=0.2)[0].sites["a"].rows / len(rows))
    print(f"Share of the export that was used: {np.round(used, 2)}")
    assert np.mean(used) > (0.6 if size < 100 else 0.95)


def test_the_default_hardly_shows_which_deaths_it_was_trained_on():
    """`make bench ARGS=membership` measures this closely, and for each recipe."""
    assert np.mean([generated.membership(seed, "default")[0] for seed in range(100, 140)]) <= 0.6
