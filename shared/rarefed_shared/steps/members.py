"""A fitted model as one predictor, whether or not it has an additive member."""

from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles, Floats, Indices, Tensors
from rarefed_shared.model.file import predictor_of
from rarefed_shared.model.predictor import Predictor
from rarefed_shared.steps.additive import held_outs
from rarefed_shared.steps.context import ADDITIVE, Context


class Whole(NamedTuple):
    predictor: Predictor
    weights: Floats

    def raw(self, inputs: Floats, rows: Indices | None = None) -> Doubles:
        return self.predictor.raw(self.weights, inputs, rows)


def additive_weights(context: Context, tensors: Tensors, held_out: tuple[int, ...]) -> Floats:
    return np.asarray(tensors[ADDITIVE][held_outs(context).index(held_out)])


def whole(context: Context, tensors: Tensors, model: str) -> Whole:
    fitted, weights = context.findings.models[model], tensors[model]
    if fitted.factors:
        weights = np.append(weights, additive_weights(context, tensors, fitted.held_out))
    return Whole(predictor_of(fitted.predictor, context.findings.additive, fitted.factors), weights)
