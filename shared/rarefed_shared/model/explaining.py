"""What each feature does to a model's log-odds: for one patient, and across its values."""

import numpy as np

from rarefed_shared.arrays import Doubles, Floats
from rarefed_shared.model import inputs
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import Columns, Scaling
from rarefed_shared.results import Effect

_POINTS, _REACH = 25, 2  # of a number's curve, and the deviations to either side of its mean
_BLOCK_ROWS = 4096


def _usual(scaling: Scaling) -> Floats:
    """(1 × inputs): a patient with no gaps, and the mean of everything else."""
    return np.array(
        [[one.spread and (one.fill - one.offset) / one.spread for one in scaling]], np.float32
    )


def parts(model: Model, columns: Columns, site: str | None) -> tuple[Doubles, Doubles]:
    """The log-odds of the usual patient, (rows,), and what each feature adds, (rows × features).

    They are those of the event. Beyond two classes, they are those of the patient's likeliest class
    against the next.
    """
    (scaling, calibration), predictor = model.fit(site), model.card.predictor
    matrix, usual = inputs.encode(columns, scaling), _usual(scaling)
    classes = np.eye(len(model.card.classes))
    toward = np.tile(classes[1] - classes[0], (len(matrix), 1))
    if len(classes) > 2:
        order = calibration.apply(predictor.raw(model.weights, matrix)).argsort(axis=0)
        toward = classes[order[-1]] - classes[order[-2]]
    owners = np.equal.outer([one.feature for one in scaling], list(model.card.features))
    by_feature = np.empty((len(matrix), owners.shape[1]))
    for start in range(0, len(matrix), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        by_feature[rows] = (
            predictor.parts(model.weights, matrix[rows], usual, toward[rows]) @ owners
        )
    baseline = toward @ calibration.apply(predictor.raw(model.weights, usual))[:, 0]
    return baseline, calibration.slope * by_feature


def effects(model: Model, features: list[str]) -> dict[str, Effect]:
    """Of the last class against the first, with the other features as the usual patient's."""
    card, fit = model.card, model.card.federation
    if not (fit.scaling and fit.calibration):
        return {}
    usual, found = _usual(fit.scaling), {}
    for name in features:
        places = [place for place, one in enumerate(fit.scaling) if one.feature == name]
        own, feature = tuple(fit.scaling[place] for place in places), card.features[name]
        if not any(one.spread for one in own):
            continue
        values = np.arange(len(feature.levels), dtype=float)
        if not feature.levels:
            low, high = feature.range or (-np.inf, np.inf)
            low = max(
                low, own[0].offset - _REACH * own[0].spread, *(0 for one in own if one.log_unit)
            )
            values = np.linspace(low, min(high, own[0].offset + _REACH * own[0].spread), _POINTS)
        matrix = np.repeat(usual, len(values) + 1, axis=0)
        matrix[1:, places] = inputs.encode({name: values}, own)
        raw = card.predictor.raw(model.weights, matrix)
        odds = fit.calibration.slope * (raw[-1] - raw[0])
        found[name] = Effect(
            levels=feature.levels,
            values=() if feature.levels else tuple(values.tolist()),
            log_odds=tuple((odds[1:] - odds[0]).tolist()),
        )
    return found
