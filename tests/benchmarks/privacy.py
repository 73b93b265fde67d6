"""Private training against pooled models with and without privacy, and its time."""

import multiprocessing
import os
import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

from rarefed.paper.pooled import logistic
from rarefed.simulation.in_process import federate
from rarefed_node.data.cohort import Cohort
from rarefed_shared.errors import InputError
from rarefed_shared.model import inputs
from tests.benchmarks import harness, pooling
from tests.benchmarks.federation import SEEDS
from tests.support import private, real_data
from tests.support.clinical_tables import made_private

TABLES = ("rhc", "smarto", "Framingham", "rott2", "Dialysis", "paper", "stroke", "thyroid")
SPLITS, DELTA = 4, 1e-6
PLOT = real_data.ROOT / "out" / "privacy.png"


class Rows:
    """All sites' rows together, split as the private study splits them."""

    def __init__(self, study, cohorts):
        sites = [private.site(name, study, rows) for name, rows in cohorts.items()]
        self.study, self.y = study, np.concatenate([one.y for one in sites])
        self.sites = np.concatenate([np.full(len(one.y), n) for n, one in enumerate(sites)])
        self.test = np.concatenate([np.isin(np.arange(len(s.y)), s.split.test) for s in sites])
        self.columns = {n: np.concatenate([s.columns[n] for s in sites]) for n in study.features}

    @property
    def one_hot(self):
        listed = inputs.unscaled(self.study.features)
        return np.column_stack([one.values(self.columns[one.feature]) for one in listed])

    def auroc(self, risks):
        """Within sites, weighted by test rows."""
        groups = (self.test & (self.sites == n) for n in np.unique(self.sites))
        groups = [one for one in groups if 0 < self.y[one].sum() < one.sum()]
        areas = [roc_auc_score(self.y[one], risks[one]) for one in groups]
        return np.average(areas, weights=[one.sum() for one in groups])


def exact(rows):
    return (
        logistic().fit((x := rows.one_hot)[~rows.test], rows.y[~rows.test]).predict_proba(x)[:, 1]
    )


def boosting(rows, epsilon):
    """It takes no gaps, so it gets each number's true mean for nothing."""
    from interpret.privacy import DPExplainableBoostingClassifier

    features = list(rows.study.features.values())
    x = np.column_stack(list(rows.columns.values())).astype(float)
    fills = [
        -1 if f.levels else np.nanmean(np.append(c, f.range[0]))
        for f, c in zip(features, x.T, strict=True)
    ]
    x = np.where(np.isnan(x), fills, x)
    model = DPExplainableBoostingClassifier(
        epsilon=epsilon,
        delta=DELTA,
        feature_types=["nominal" if one.levels else "continuous" for one in features],
        privacy_bounds={n: one.range for n, one in enumerate(features) if one.range},
        n_jobs=1,
    )
    return model.fit(x[~rows.test], rows.y[~rows.test]).predict_proba(x)[:, 1]


def network(rows, epsilon):
    """DP-SGD. It gets exact z-scores for nothing, and for each table the best of three rates."""
    import torch
    from opacus import PrivacyEngine

    x = torch.tensor(logistic()[:-1].fit_transform(rows.one_hot).clip(-10, 10), dtype=torch.float32)
    training = torch.utils.data.TensorDataset(x[~rows.test], torch.tensor(rows.y[~rows.test]))
    tried, epochs = [], 10
    for rate in (0.1, 0.3, 1):
        layers = torch.nn.Linear(x.shape[1], 32), torch.nn.ReLU(), torch.nn.Linear(32, 2)
        model = torch.nn.Sequential(*layers)
        model, optimizer, batches = PrivacyEngine(accountant="rdp").make_private_with_epsilon(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), rate),
            data_loader=torch.utils.data.DataLoader(training, 256),
            target_epsilon=epsilon,
            target_delta=DELTA,
            epochs=epochs,
            max_grad_norm=1,
        )
        for _ in range(epochs):
            for features, classes in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(features), classes).backward()
                optimizer.step()
        tried.append(model(x).softmax(1)[:, 1].detach().numpy())
    return tried


def ours(study, cohorts, rows):
    """The exported model's AUROC, and the events that it expected among the test rows."""
    risks = federate(study, cohorts)[1].predict(rows.columns)[0][1]
    return rows.auroc(risks), risks[rows.test].sum()


def _split(name, epsilon, seed):
    warnings.simplefilter("ignore")
    study, cohorts = pooling.data(name)
    rows = Rows(study := made_private(study, cohorts, epsilon, seed=seed), cohorts)
    area, expected = ours(study, cohorts, rows)
    others = exact(rows), boosting(rows, epsilon), *network(rows, epsilon)
    return area, *map(rows.auroc, others), rows.y[rows.test].sum(), expected


def _sized(size, epsilon, seed):
    """Some of the stroke trial's patients at four sites, scored on 5,000 others."""
    study, cohorts = pooling.data("stroke")
    study = made_private(study, cohorts, epsilon or 1, seed=seed)
    whole = Rows(study, cohorts)
    rank = np.random.default_rng(seed).permutation(len(whole.y))
    whole.test, is_used = rank < 5000, (rank >= 5000) & (rank < 5000 + size)
    if not epsilon:
        fitted = logistic().fit((x := whole.one_hot)[is_used], whole.y[is_used])
        return whole.auroc(fitted.predict_proba(x)[:, 1])
    every = Cohort(whole.columns, whole.y)
    try:
        _, model = federate(
            study, {f"s{n}": every.only(is_used & (rank % 4 == n)) for n in range(4)}
        )
    except InputError:  # too few patients
        return np.nan
    return whole.auroc(model.predict(whole.columns)[0][1])


def _plot(pool):
    import matplotlib.pyplot as plt

    sizes, (figure, axes) = [500, 1000, 2000, 4000, 8000, 12_000], plt.subplots(figsize=(6.4, 3.8))
    for epsilon, marker in zip((None, 8, 3, 1, 0.5), "osD^v", strict=True):
        cases = [(size, epsilon, seed) for size in sizes for seed in range(12)]
        areas = np.reshape(pool.starmap(_sized, cases), (len(sizes), -1))
        means = [np.nanmean(one) if np.isnan(one).mean() <= 0.25 else np.nan for one in areas]
        label = f"ε = {epsilon}" if epsilon else "Pooled logistic regression, no privacy"
        axes.plot(
            sizes, means, marker=marker, label=label, **{} if epsilon else {"c": "k", "ls": ":"}
        )
        harness.report(label, "", " ".join(f"{one:.3f}" for one in means))
    axes.set(xscale="log", xlabel="Patients, of whom 9% died", ylabel="Within-site AUROC")
    axes.set_xticks(sizes, [f"{one:,}" for one in sizes])
    axes.minorticks_off()
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    figure.savefig(PLOT, dpi=110, bbox_inches="tight")


def privacy(_):
    """Private training's AUROC on eight tables, and by size. It needs the extra `bench`."""
    os.environ["OMP_NUM_THREADS"] = "1"
    real_data.heart_table()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for epsilon in (3, 1):
            print(f"ε = {epsilon}: Rarefed, no privacy, InterpretML, Opacus, observed / expected")
            lines = []
            for name in TABLES:
                splits = [(name, epsilon, seed) for seed in range(SPLITS)]
                *areas, observed, expected = np.mean(pool.starmap(_split, splits), axis=0)
                lines.append([*areas[:3], max(areas[3:]), observed / expected])
                harness.report(name, "", "  ".join(f"{one:.4f}" for one in lines[-1]))
            harness.report("mean", "", "  ".join(f"{one:.4f}" for one in np.mean(lines, axis=0)))
        _plot(pool)
        pool.close()
        pool.join()


def private_job(_):
    """A private run against a default one, submit to finish, in the paper's shapes."""
    keys = harness.paper_study().model_dump(include={"name", "target"})
    keys["features"] = {f"x{n}": {"type": "number", "range": [0, 1]} for n in range(10)}
    with harness.paper_services() as (_, client):

        def seconds(more):
            return harness.median_seconds(
                lambda: harness.finish(client, keys | more | {"seed": next(SEEDS)}), 1
            )

        turns = [(seconds({}), seconds({"privacy": {"epsilon": 3}})) for _ in range(6)]
    harness.ratio("The default recipe: without privacy / with", *np.median(turns[1:], axis=0))
    harness.ratio("  the first runs after the services start", *turns[0])
