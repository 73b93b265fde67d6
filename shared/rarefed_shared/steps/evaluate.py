"""The last step: each site's own figures, and its terms of the pooled ones."""

from typing import Literal

import numpy as np

from rarefed_shared.arrays import Doubles, Tensors
from rarefed_shared.model.file import Fit
from rarefed_shared.outcomes.class_risks import Aspect
from rarefed_shared.stats import curves
from rarefed_shared.stats.ranking import GAIN_TERMS
from rarefed_shared.steps import groups, members, paired
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import FINAL, Attempt, Context, seed_of
from rarefed_shared.steps.exact import Exact, Figure, Shares, TestRisks
from rarefed_shared.steps.groups import GroupKey
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.scoring import Piece, Scores, own_calibration, scores
from rarefed_shared.steps.site import EVERY_ROW, TRAINING, SiteRows, affordable_rows
from rarefed_shared.steps.step import Work
from rarefed_shared.steps.survey import ScoringStep, line_shares, lines_release
from rarefed_shared.sums import Part, Term, fine

_IMPORTANCE_WORK = 2e10  # multiply-adds
_CONSTANCY_WORK = 1e8


def table_of(key: GroupKey, aspect: Aspect) -> str:
    return {"errors": key.table.name, "ranking": key.ranking, "labels": key.labels}[aspect]


def curve_edges(context: Context, table: str, key: GroupKey) -> dict[int, list[float]]:
    """By reported risk. If all sites label at one risk, and one is left out of the figures there,
    that risk is no edge: the curves would give that site's counts."""
    preview, settings, covered = context.findings.preview, context.settings, context.census.covered
    assert preview
    common = None
    if settings.threshold.risk or not settings.calibrate:
        common = context.outcome.uncalibrated(settings.threshold).thresholds[-1]
    is_safe = set(covered(table)) <= set(covered(key.labels))
    edges = ([edge for edge in one if is_safe or edge != common] for one in preview.edges[table])
    return dict(zip(context.outcome.reported_risks, edges, strict=True))


def beside_model(context: Context) -> tuple[str, ...]:
    """The group whose calibration is drawn over the model's groups of risk."""
    return groups.RECALIBRATED if context.study.model else groups.PLAIN


class Evaluate(ScoringStep):
    """At a site that did not train the model, nothing is added up."""

    may_release = (
        leaves.CALIBRATION,
        leaves.PERFORMANCE,
        leaves.CONSTANT,
        leaves.POOLED,
        leaves.LINES,
        leaves.PAIRED,
        leaves.TRACE,
        leaves.IMPORTANCE,
    )

    kind: Literal["evaluate"] = "evaluate"

    def releases(self, context: Context) -> dict[str, Release]:
        releases, is_trained = {"test": leaves.PERFORMANCE}, context.study.goal == "train"
        if is_trained:
            releases["constant"] = leaves.CONSTANT
        if context.settings.calibrate:
            releases["calibration"] = leaves.CALIBRATION
        if context.mode != "together":
            return releases
        parts = {
            f"{aspect} {place}": part
            for place in range(len(groups.keys(context)))
            for aspect, part in context.outcome.figure_parts.items()
        }
        for table, key in groups.drawn_keys(context).items():
            for k, edges in curve_edges(context, table, key).items():
                parts[f"{k} {table}"] = fine(curves.GROUP_TERMS, len(edges) + 1)
        parts["gain"] = Part((GAIN_TERMS,), True, True)
        shuffled = {
            "rows": Part((1,)),
            "importance": Part((len(context.study.features),), True, True),
        }
        if is_trained:
            releases["importance"] = leaves.IMPORTANCE.of(shuffled)
        return releases | {
            "pooled": leaves.POOLED.of(parts),
            "lines": lines_release(context),
            "paired": leaves.PAIRED.of(paired.layout(context)),
            "trace": leaves.TRACE.of(paired.TRACE_LAYOUT),
        }

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        scored, own_rows = (
            scores(context, site, tensors),
            TRAINING if context.mode == "together" else EVERY_ROW,
        )
        calibration = own_calibration(context, site, tensors, FINAL, own_rows)
        results: dict[str, Exact] = {"test": TestRisks(scored.groups, scored.tables)}
        if context.settings.calibrate:
            # Intercepts give the site's prevalence, and with it the count of a small class.
            counts = groups.training_table(context)._replace(rows=own_rows).counts(context, site)
            results["calibration"] = Figure(calibration, counts)
        if context.mode == "together":
            results["pooled"] = _figure_shares(context, scored)
            results["lines"] = line_shares(context, scored)
            results["paired"] = paired.shares(context, scored)
            results["trace"] = paired.trace_shares(site, scored)
        if context.study.goal != "train":
            return Work(results, Fit(calibration=calibration))
        results["constant"] = Figure(_is_constant(context, site, tensors))
        if context.mode == "together":
            results["importance"] = _importance_shares(context, site, tensors, scored.pieces)
        own_scaling = None if context.findings.scaling else site.inputs(context.findings).scaling
        return Work(results, Fit(scaling=own_scaling, calibration=calibration))


def _figure_shares(context: Context, scored: Scores) -> Shares:
    shares: dict[str, dict[str, Term]] = {}
    for place, (key, (_, summary)) in enumerate(scored.groups.items()):
        for aspect in context.outcome.figure_parts:
            terms = Term(summary.terms(aspect))
            shares.setdefault(table_of(key, aspect), {})[f"{aspect} {place}"] = terms
    by_name = {key.name: one.summary for key, one in scored.groups.items()}
    model = by_name[groups.MODEL]
    if (gain := model.gain_terms(by_name.get(groups.LOCAL))) is not None:
        shares[next(iter(scored.groups)).ranking]["gain"] = Term(gain)
    for table, key in groups.drawn_keys(context).items():
        drawn, shares[table] = by_name[key.name], {}
        beside = by_name.get(beside_model(context), model) if drawn is model else drawn
        for k, edges in curve_edges(context, table, key).items():
            within = curves.places(drawn.risks[k], edges)
            shares[table][f"{k} {table}"] = Term(
                drawn.curve_terms(k, within, len(edges) + 1, beside)
            )
    return Shares(shares)


def _is_constant(context: Context, site: SiteRows, tensors: Tensors) -> bool:
    training, predictor = site.rows(TRAINING), context.predictor
    rows = training[: affordable_rows(_CONSTANCY_WORK, predictor.size)]
    raw = members.whole(context, tensors, FINAL).raw(site.inputs(context.findings).matrix, rows)
    low, high = np.quantile(raw - raw[0], [0.005, 0.995], axis=1)
    return len(training) > 1 and bool((high - low).max() < 1e-4)


def _importance_shares(
    context: Context, site: SiteRows, tensors: Tensors, pieces: list[Piece]
) -> Shares:
    features = len(context.study.features)
    random = np.random.default_rng(seed_of(context.study.seed, site.name, "importance"))
    rows, rises = sum(len(one.rows) for one in pieces), np.zeros(features)
    for piece in (one for one in pieces if len(one.rows)):
        size = features * context.findings.models[piece.model].predictor.size
        sample = piece._replace(
            rows=piece.rows[: affordable_rows(_IMPORTANCE_WORK, size) // len(pieces)]
        )
        rises += len(piece.rows) / rows * _rises(context, site, tensors, sample, random)
    terms = {"rows": Term(np.array([rows])), "importance": Term(rises, rows)}
    return Shares({groups.tested_table(context).name: terms})


def _rises(
    context: Context, site: SiteRows, tensors: Tensors, piece: Piece, random: np.random.Generator
) -> Doubles:
    """(features,): the rise in loss when each is shuffled among the piece's patients."""
    inputs, model = site.inputs(context.findings), members.whole(context, tensors, piece.model)
    matrix, y = inputs.matrix[piece.rows], site.y[piece.rows]

    def loss() -> float:
        raw = model.raw(matrix)
        return float(context.outcome.losses(y, piece.own.apply(raw)).mean())

    places: dict[str, list[int]] = {name: [] for name in context.study.features}
    for place, one in enumerate(inputs.scaling):
        places[one.feature].append(place)
    before, rises = loss(), []
    for columns in places.values():
        kept = matrix[:, columns]
        matrix[:, columns] = kept[random.permutation(len(y))]
        rises.append(loss() - before)
        matrix[:, columns] = kept
    return np.array(rises)
