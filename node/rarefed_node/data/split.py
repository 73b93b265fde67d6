"""A site's training and test rows: stratified, whole patients, and blind to the order of rows.

Patients are ranked by a hash of the seed and their identifier, or of their values where there is
no identifier. Rows come out in that order too, so the first n of them are a random sample.
"""

from dataclasses import dataclass

import numpy as np

from rarefed_node.data.cohort import Cohort, mix
from rarefed_shared.arrays import Indices
from rarefed_shared.recipes import TRAINING_FOLDS
from rarefed_shared.study import Study


@dataclass(frozen=True)
class Split:
    training: Indices
    test: Indices  # none under cross-validation
    folds: Indices  # of each training row


def _test_patients(sizes: Indices, fraction: float) -> Indices:
    """Of each stratum, rarest first. Each keeps a patient for training. The largest makes up a
    total that follows from the number of patients alone, as that is published."""
    held_out = np.clip((fraction * sizes + 0.5).astype(np.intp), 0, np.maximum(sizes - 1, 0))
    short = int(fraction * sizes.sum() + 0.5) - held_out.sum()
    held_out[sizes.argmax()] = np.clip(held_out[sizes.argmax()] + short, 0, sizes.max() - 1)
    return held_out


def split(cohort: Cohort, study: Study) -> Split:
    if study.goal == "describe":  # it samples nothing and holds nothing out
        rows = np.arange(len(cohort.outcomes))
        return Split(rows, rows[:0], np.zeros_like(rows))
    by_row, seed = cohort.outcomes, study.seed
    who = cohort.owners
    ranks = mix(who ^ mix(np.array([seed + 1], np.uint64)))
    order = np.argsort(ranks) if cohort.patients is None else np.lexsort((cohort.contents, ranks))
    first = np.append(True, ranks[order][1:] != ranks[order][:-1])
    patient = np.cumsum(first) - 1

    # A patient with several outcomes counts under the rarest of them.
    rarity = np.argsort(np.argsort(np.bincount(by_row), kind="stable"))
    strata = np.minimum.reduceat(rarity[by_row[order]], np.flatnonzero(first))

    folds = np.full(len(strata), -1, np.intp)  # -1 marks a test patient
    count, fraction = study.folds or TRAINING_FOLDS, study.test_fraction or 0
    is_chosen = np.zeros(len(strata), bool)  # by `test_when`
    if cohort.tested is not None and not study.folds:
        is_chosen = cohort.tested[order[first]]
    elif study.privacy:  # under a quota, one more patient could push another to the other side
        is_chosen, fraction = ranks[order[first]] < fraction * 2.0**64, 0
    # If all sites dealt from one fold, those with a single event would all put it there.
    dealt = int(ranks.min() % count) if study.folds else 0
    for stratum, held_out in enumerate(_test_patients(np.bincount(strata), fraction).tolist()):
        members = np.flatnonzero((strata == stratum) & ~is_chosen)
        folds[members[held_out:]] = (dealt + np.arange(len(members) - held_out)) % count
        dealt += len(members) - held_out
    # Test patients are the first of their class, so training rows are ranked afresh: otherwise
    # a short sample of them would be skewed toward whichever class ran out of test places first.
    fold = folds[patient]
    kept = np.flatnonzero(fold >= 0)
    kept = kept[np.argsort(mix(ranks[order[kept]]), kind="stable")]
    return Split(order[kept], order[fold < 0], fold[kept])
