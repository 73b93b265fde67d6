"""The maximum-likelihood fit of the pooled rows, by Newton's method on summed derivatives.

The folds' models step beside the final one, under its Hessian. A step is worked out with LAPACK,
and nodes adopt the aggregator's. Every choice is made from the sums and from earlier steps alone.
"""

from dataclasses import dataclass

import numpy as np

from rarefed_shared.arrays import Doubles, Tensors
from rarefed_shared.learners import terms
from rarefed_shared.model.network import Network
from rarefed_shared.notices import Notice, named
from rarefed_shared.plan.refitting import Refitting
from rarefed_shared.plan.stage import Figures, Move, PlanError, Sizes, Stage
from rarefed_shared.results import Regression
from rarefed_shared.steps.context import FINAL, Context, Fitted, model_for_fold, seed_of
from rarefed_shared.steps.regression import (
    COVARIANCE,
    POINTS,
    Derive,
    Vet,
    fitting_sites,
    has_firth,
    has_intercept,
)
from rarefed_shared.steps.step import Step
from rarefed_shared.sums import Total
from rarefed_shared.training import Settings

_MOVES = "regression moves"  # the tensor of the last step
_MOST_STEPS, _MOST_FOR_FOLDS = 100, 10
_WITHIN, _FOLDS_WITHIN = 3e-4, 0.1  # standard errors. The last step leaves far less
_LONGEST_MOVE, _LONG_MOVE, _NO_GAIN = 4.0, 0.3, 0.01
_PATIENTS_FOR_A_TERM = 3
_OWN_RIDGE = 1.0  # a site alone may have too few patients for any fit without it

_NOT_TESTED = Notice(
    code="no-validation",
    message="Too few patients of some class to cross-validate without showing them, so the "
    "regression has no test figures.",
)


@dataclass(frozen=True)
class RegressionLearner:
    is_cox: bool  # whose score is no log-odds, until a slope has been fitted to it

    def stages(self) -> tuple[Stage, ...]:
        return (_Solving(), Refitting()) if self.is_cox else (_Solving(),)

    def rounds(self, context: Context) -> int:
        return 0

    def sizes(self, context: Context) -> Sizes:
        size = (context.study.inputs + 1) * context.outcome.outputs
        return Sizes(size, size * size)


def _refuse(causes: list[str], remedy: str) -> None:
    if causes:
        raise PlanError(
            "not-estimable", f"The regression cannot be fitted: {'; '.join(causes)}. {remedy}"
        )


def _first_step(context: Context, folds: int) -> Move:
    """Not from 0, where two runs' Hessians would differ by exactly the rows that they do."""
    step = Derive(folds=folds)
    models, *shape = step.shape(context)
    random = np.random.default_rng(seed_of(context.study.seed, context.roster))
    point = random.uniform(-0.3, 0.3, shape) / terms.units(context) / np.sqrt(shape[1])
    return Move(step, tensors={POINTS: np.tile(point, (models, 1, 1))})


class _Solving:
    name = "solving"
    steps: tuple[type[Step], ...] = (Vet, Derive)

    def usual_steps(self, context: Context) -> int:
        return 7

    def start(self, context: Context, tensors: Tensors) -> Move:
        scaling = terms.scaling(context)
        if context.mode == "alone":
            return _first_step(context, context.study.folds)
        cell = context.findings.census.min_cell if context.findings.census else 1
        limits = (max(cell, len(scaling)), cell * context.study.folds)
        return Move(Vet(for_classes=limits), {"scaling": scaling})

    def advance(self, context: Context, step: Vet | Derive, tensors: Tensors, total: Total) -> Move:
        if isinstance(step, Derive):
            return _stepped(context, step, tensors, total)
        count, rows = len(terms.names(context)), context.findings.training_rows
        to_fit, to_test = (total.counts("classes") >= 0).tolist()
        short = [
            name for name, enough in zip(context.study.classes, to_fit, strict=True) if not enough
        ]
        causes = [
            f'fewer than {step.for_classes[0]} patients are of class "{name}"' for name in short
        ]
        if _PATIENTS_FOR_A_TERM * count * (len(to_fit) - 1) > rows:
            causes.append(f"{rows:,} rows are fewer than {_PATIENTS_FOR_A_TERM} for each term")
        remedy = f"Its {count} terms are too many for the patients: drop some, or add sites."
        if (sites := fitting_sites(context)) is not None and len(sites) < len(total.sites):
            remedy += " Sites with few events stayed out. `site_intercepts: true` takes them in."
        _refuse(causes, remedy)
        _refuse(list(terms.rare(context, total.counts("counts"))), "Merge or drop such terms.")
        return _first_step(context, context.study.folds * all(to_test))


def _stepped(context: Context, step: Derive, tensors: Tensors, total: Total) -> Move:
    points, is_alone = tensors[POINTS], context.mode == "alone"
    rows, gradients, curvature = (
        total.counts("rows"),
        total.reals("gradients"),
        total.reals("curvature"),
    )
    loss, units = float(total.reals("losses")[0]), terms.units(context)
    if is_alone:
        gradients, curvature = (
            gradients - _OWN_RIDGE * points,
            curvature + _OWN_RIDGE * np.eye(len(curvature)),
        )
        loss += _OWN_RIDGE * float(np.square(points[0]).sum()) / 2
    elif step.iteration == 1:
        _refuse(
            list(terms.collinear(context, curvature, int(rows[0]))), "Drop one of each such set."
        )
    corrects = has_firth(context)
    more = step.model_copy(update={"iteration": step.iteration + 1, "sites": total.sites})
    gain = step.loss - loss if step.loss is not None and step.sites == total.sites else np.inf
    covariance = np.linalg.inv(curvature + 1e-10 * np.eye(len(curvature))).astype(float)
    if corrects and step.iteration % 2:  # the correction needs that of the same point
        return Move(more, tensors={**tensors, COVARIANCE: covariance})
    is_last = step.iteration >= _MOST_STEPS
    if gain < -1e-4 and not (corrects or is_last):  # it overshot
        return Move(
            more,
            tensors={**tensors, POINTS: points - tensors[_MOVES] / 2, _MOVES: tensors[_MOVES] / 2},
        )

    is_long = np.abs(tensors.get(_MOVES, 0 * points)[0] * units).max(axis=0) > _LONG_MOVE
    stalls = (step.stalls + 1) * bool(
        gain < _NO_GAIN and is_long.any() and not (corrects or is_alone)
    )
    if stalls > 1:
        endless = [name for name, long in zip(terms.names(context), is_long, strict=True) if long]
        endless = [name for name in endless if name != "intercept"]
        raise PlanError(
            "separation",
            f"The outcome is separated by {named(endless)}, so "
            "some estimates are infinite. Firth's correction gives finite ones: add "
            "`training: {firth: true}`. Or merge or drop those terms.",
        )
    scores = np.abs(gradients.reshape(len(points), -1)) / np.sqrt(
        np.abs(curvature.diagonal()) + 1e-12
    )
    within = _FOLDS_WITHIN if is_alone else _WITHIN / (1 + 9 * corrects)
    is_done = scores[0].max() < within and not stalls
    is_done &= scores.max() < _FOLDS_WITHIN or step.iteration >= _MOST_FOR_FOLDS
    if is_last and not (is_done or is_alone):
        _refuse([f"it did not settle in {_MOST_STEPS} steps"], "Look for nearly collinear terms.")

    moves = (gradients.reshape(len(points), -1) @ covariance).reshape(points.shape)
    moves *= (rows[0] / np.maximum(rows, 1))[:, None, None]
    moves /= np.maximum(np.abs(moves * units).max(axis=(1, 2), keepdims=True) / _LONGEST_MOVE, 1)
    if corrects and (gradients[0] * tensors.get(_MOVES, 0 * points)[0]).sum() < 0:
        moves *= 0.6  # the correction's own curvature is not in the Hessian
    if is_done or is_last:
        return _finished(context, points + moves, covariance, total)
    state = {POINTS: points + moves, _MOVES: moves} | ({COVARIANCE: covariance} if corrects else {})
    return Move(more.model_copy(update={"loss": loss, "stalls": stalls}), tensors=state)


def _finished(context: Context, points: Doubles, covariance: Doubles, total: Total) -> Move:
    """Each model is a network with no hidden layer."""
    training, inputs = context.study.training, len(context.findings.scaling or ())
    network = Network((inputs, context.outcome.outputs))
    settings = Settings(hidden=(), calibrate=training.calibrate, threshold=training.threshold)
    models, weights = {}, {}
    for fold, point in zip((None, *range(len(points) - 1)), points, strict=True):
        name = FINAL if fold is None else model_for_fold(fold)
        models[name] = Fitted(settings=settings, predictor=network, fold=fold)
        padded = np.pad(point, ((1, 0), (0, not has_intercept(context))))
        weights[name] = padded.T.ravel().astype(np.float32)
    if context.mode == "alone":
        return Move(None, {"models": models}, weights)
    sites = fitting_sites(context) or list(total.sites)
    warnings = [_NOT_TESTED] * (len(points) <= context.study.folds)
    if others := [site for site in total.sites if site not in sites]:
        message = (
            f"THE REGRESSION LEAVES OUT {', '.join(others)}, since a shared intercept would "
            "give away a small count. With `training: {site_intercepts: true}`, all take part."
        )
        warnings.append(Notice(code="not-pooled", message=message))
    regression = Regression(
        sites=sites,
        rows=int(total.counts("rows")[0]),
        log_likelihood=-float(total.reals("losses")[0]),
        coefficients=list(terms.coefficients(context, points[0], covariance)),
    )
    figures = Figures(fitted_at=tuple(sites), regression=regression, warnings=tuple(warnings))
    return Move(None, {"models": models}, weights, figures)
