"""A finished run's published figures, set against scikit-learn's on the rows that they claim."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics as sk

from rarefed_aggregator.pages import report
from rarefed_aggregator.run import results
from rarefed_node.site_file import Policy
from rarefed_shared.steps.scoring import scores
from tests.support import cohorts
from tests.support.world import World

MIN_CELL = 5
DEFAULT_POLICY = Policy(approval="auto").model_dump()


def scored_rows(world):
    """By group name: every site's rows, with their risks and labels as its node has them."""
    frames = {}
    for name in world.run.results:
        site = world.responders[name]._worker._runs[world.run.id].gate.site
        for key, (rows, one) in scores(world.run.training, site, world.checkpoint).groups.items():
            frame = pd.DataFrame(one.risks.T).assign(site=name, row=rows, y=site.y[rows])
            frames.setdefault(key.name, []).append(frame.assign(label=one.labels, fold=one.folds))
    return {name: pd.concat(parts) for name, parts in frames.items()}


def _ranking(rows, classes):
    """One site's AUROC, over the pairs within each fold, and its average precision."""
    found = []
    for k in range(classes == 2, classes):
        folds = [(f.y.to_numpy() == k, f[k].to_numpy()) for _, f in rows.groupby("fold")]
        folds = [(event.sum() * (~event).sum(), event, risk) for event, risk in folds]
        if pairs := sum(one[0] for one in folds):
            area = sum(n * sk.roc_auc_score(event, risk) for n, event, risk in folds if n) / pairs
            found.append((area, sk.average_precision_score(rows.y == k, rows[k])))
    return np.mean(found, axis=0) if found else None


def _within_sites(rows, classes):
    sites = [(len(own), _ranking(own, classes)) for _, own in rows.groupby("site")]
    weights, values = zip(*((n, one) for n, one in sites if one is not None), strict=True)
    return np.average(values, axis=0, weights=weights), sum(weights)


def _line(rows, slope):
    scores, ones = logit(rows[1].clip(1e-12, 1 - 1e-12).to_numpy()), np.ones(len(rows))
    design, offset = (np.column_stack([ones, scores]), None) if slope else (ones, scores)
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(rows.y.to_numpy(), design, sm.families.Binomial(), offset=offset)
        return model.fit(tol=1e-13).params[-1]


def expected(rows, classes, names):
    y, label, risks = (
        rows.y.to_numpy(),
        rows.label.to_numpy(),
        rows[list(range(classes))].to_numpy(),
    )
    every = list(range(classes))
    ranking = _within_sites(rows, classes)[0] if "auroc" in names else None
    figures = {
        "loss": lambda: sk.log_loss(y, risks, labels=every),
        "brier": lambda: sk.brier_score_loss(y, risks, labels=every),
        "auroc": lambda: ranking[0],
        "average_precision": lambda: ranking[1],
        "accuracy": lambda: sk.accuracy_score(y, label),
        "f1": lambda: sk.f1_score(y, label),
        "macro_f1": lambda: sk.f1_score(y, label, average="macro"),
        "sensitivity": lambda: sk.recall_score(y, label),
        "specificity": lambda: sk.recall_score(y, label, pos_label=0),
        "ppv": lambda: sk.precision_score(y, label),
        "npv": lambda: sk.precision_score(y, label, pos_label=0),
        "observed_expected": lambda: y.sum() / risks[:, 1].sum(),
        "calibration_intercept": lambda: _line(rows, slope=False),
        "calibration_slope": lambda: _line(rows, slope=True),
    }
    return {name: figures[name]() for name in names}


def _check_curves(curves, rows, classes, by_own_risk):
    k = classes.index(curves.event)
    event, risk = rows.y.to_numpy() == k, rows[k].to_numpy()
    sizes = [n for _, _, n in curves.calibration]
    assert sum(sizes) == len(rows)
    assert np.dot(sizes, [one[0] for one in curves.calibration]) == pytest.approx(
        risk.sum(), abs=1e-3
    )
    groups = np.split(np.argsort(risk, kind="stable"), np.cumsum(sizes)[:-1])
    for (mean, share, _), group in (
        zip(curves.calibration, groups, strict=True) if by_own_risk else ()
    ):
        assert (mean, share) == pytest.approx((risk[group].mean(), event[group].mean()), abs=1e-6)
    for threshold, benefit, _ in curves.decision:
        over = event[risk >= threshold]
        exact = (over.sum() - (~over).sum() * threshold / (1 - threshold)) / len(rows)
        assert benefit == pytest.approx(exact, abs=1e-6)


def check_group(name, group, rows, classes):
    """Returns the number of figures that it checked."""
    if group.sites is not None:
        rows = rows[rows.site.isin(group.sites)]
    published = group.metrics.model_dump(include=set(group.metrics.figures()), exclude_none=True)
    assert published == pytest.approx(expected(rows, len(classes), published), abs=1e-6), name
    if group.class_counts:
        assert list(group.class_counts.values()) == [
            (rows.y == k).sum() for k in range(len(classes))
        ]
        assert group.rows == len(rows)
    if group.ranked_rows:
        assert group.ranked_rows == _within_sites(rows, len(classes))[1]
    for curves in group.curves:
        _check_curves(curves, rows, classes, name == ("model",))
    return len(published) + sum(check_group(name, one, rows, classes) for one in group.narrower)


def _named(performance):
    whole = {(key,): one for key, one in performance if hasattr(one, "metrics")}
    levels = performance.subgroups.items()
    return whole | {(feature, value): g for feature, by in levels for value, g in by.items()}


def check_true(run, rows):
    """Returns the number of pooled figures that were published."""
    classes = run.study.classes
    for site, one in run.sites.items():
        for name, group in _named(one.performance).items() if one.performance else ():
            check_group(name, group, rows[name][rows[name].site == site], classes)
    if run.within_site_auroc is not None:
        covered = rows["model",][rows["model",].site.isin(run.within_site_sites)]
        assert run.within_site_auroc == pytest.approx(
            _within_sites(covered, len(classes))[0][0], abs=1e-6
        )
    pooled = _named(run.pooled).items()
    return sum(check_group(name, group, rows[name], classes) for name, group in pooled)


def _is_small(counts):
    return any(0 < count < MIN_CELL for count in np.ravel(counts))


def _hides(groups, name, figure):
    """A site withholds a figure for all of a feature's values or for none."""
    codes = (
        one.metrics.reason_codes.get(figure) for key, one in groups.items() if key[0] == name[0]
    )
    return "withheld" in codes


def check_hidden(run, rows):
    """Takes the published sites from each total, and looks at what is left."""
    own = {site: _named(one.performance) for site, one in run.sites.items() if one.performance}
    left = {}
    for name, pooled in _named(run.pooled).items():
        for figure in ("loss", "accuracy", "auroc"):
            group, of = pooled.holding(figure), rows[name]
            if getattr(group.metrics, figure) is None:
                continue
            hiding = {site for site in group.sites if _hides(own[site], name, figure)}
            assert len(hiding) != 1, (name, figure)
            assert not _is_small(of[of.site.isin(hiding)].y.value_counts()), (name, figure)
            left[name, figure] = hiding
        for site, groups in own.items():
            group, of = groups[name], rows[name][rows[name].site == site]
            assert group.rows is None or not _is_small(of.y.value_counts())
            assert group.metrics.accuracy is None or not _is_small(of.value_counts(["y", "label"]))
            for curves in group.curves:
                events = np.array([round(share * n) for _, share, n in curves.calibration])
                assert not _is_small([events, [n for *_, n in curves.calibration] - events])
    # Subgroups add up to the whole, so the difference of the two must not be one site's either.
    for (one, hiding), (other, others) in combinations(left.items(), 2):
        if one[0] == ("model",) and len(other[0]) == 2 and one[1] == other[1] != "auroc":
            assert hiding <= others or not hiding & others, (one, other)


def finish(world, study, drops=None):
    """Runs and checks it. `drops` gives the phase from which each of some sites is silent."""
    world.begin(study)
    for phase in range(2000):
        if world.machine:
            world.phase([site for site, when in (drops or {}).items() if when <= phase])
    assert world.run.status == "finished", world.run.error
    run, rows = results.view(world.run, {}), scored_rows(world)
    check_hidden(run, rows)
    assert "<h2>Summary" in report.render(run, [])
    return run, check_true(run, rows)


def with_events(rows, events, seed=0):
    """Made-up rows with exactly this many events, the likelier the older the patient."""
    frame, random = cohorts.frame(rows, seed), np.random.default_rng(seed)
    chosen = np.argsort(frame.age / 14 + random.logistic(size=rows))[::-1][:events]
    return frame.assign(outcome=np.isin(np.arange(rows), chosen).astype(int))


def check_drawn_federation(folder, seed, most_sites, most_rows):
    """Returns the number of pooled figures that were published, all of which are true."""
    random = np.random.default_rng(seed)

    def between(low, high):
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    sites, share, classes = (
        int(between(1, most_sites + 1)),
        between(0.003, 0.5),
        random.choice([2, 2, 3, 4]),
    )
    frames = {}
    for n in range(sites):
        size = int(between(20, most_rows))
        events = random.binomial(size, expit(logit(share) + random.normal(0, 0.5)))
        frame = with_events(size, max(events, (classes - 1) * (n == 0)), 1000 * seed + n)
        frame["outcome"] *= 1 + (frame.outcome.cumsum() % (classes - 1))
        frame.loc[random.random(size) < random.choice([0, 0, 0, 0.05]), "smoker"] = np.nan
        frames[f"s{n}"] = frame
    lost = random.choice(sorted(frames)[1:], random.integers((sites + 1) // 2) % 3, replace=False)
    evaluation = {
        "subgroups": ["sex", "smoker"][: random.integers(3)],
        "local_baseline": bool(random.integers(2)),
        "leave_one_site_out": 5 <= sites <= 8 and bool(random.integers(2)),
    }
    keys = {
        "target": {"column": "outcome", "classes": {f"c{k}": [k] for k in range(classes)}},
        "federation": {"min_sites": sites - len(lost)},
        "evaluation": evaluation,
        "seed": seed,
    }
    training = {"rounds": 2, "local_steps": 10, "hidden": []}
    match random.integers(4):
        case 0:
            study = cohorts.quick({"rounds": 2, "calibrate": bool(random.integers(2))}, **keys)
        case 1:
            study = cohorts.study(training=training, test_fraction=0.3, **keys)
        case _:
            study = cohorts.study(training=training, **keys)
    world = World(folder, policy=DEFAULT_POLICY | {"require_masking": sites > 1}, frames=frames)
    return finish(world, study, {str(site): random.integers(4, 36) for site in lost})[1]
