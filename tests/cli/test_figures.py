"""On real nodes with the default policy and a rare outcome, every figure is true or withheld."""

from dataclasses import replace

import numpy as np
import pytest

from rarefed.simulation.in_process import federate
from rarefed_aggregator.pages import report, summary
from rarefed_aggregator.run import commands, results
from rarefed_node import site_data
from rarefed_node.data.split import split
from rarefed_shared.errors import ConflictError
from rarefed_shared.steps import evaluate
from rarefed_shared.steps.scoring import scores
from tests.support import cohorts, figures
from tests.support.world import World, in_round

SEARCH = {"rounds": 2, "local_steps": 20, "hidden": []}


def world_of(folder, frames):
    return World(folder, policy=figures.DEFAULT_POLICY, frames=frames)


@pytest.mark.parametrize("seed", [8, 21, 34])
def test_drawn_federations(tmp_path, seed):
    """The system tests draw many more, and larger."""
    assert figures.check_drawn_federation(tmp_path, seed, 10, 1000) > 20


@pytest.mark.parametrize(("split_by", "events"), [({}, 60), ({"test_fraction": 0.2}, 12)])
def test_three_sites_with_twenty_events_in_a_thousand(tmp_path, split_by, events):
    frames = {name: figures.with_events(1000, 20, n) for n, name in enumerate("abc")}
    run, _ = figures.finish(world_of(tmp_path, frames), cohorts.study(training=SEARCH, **split_by))
    pooled = run.pooled.model
    assert (pooled.class_counts["ill"], pooled.sites) == (events, ["a", "b", "c"])
    assert pooled.holding("sensitivity").metrics.sensitivity is not None
    assert 0.9 < pooled.metrics.observed_expected < 1.1 and pooled.by_construction
    assert "occurred" not in report.render(run, [])


def test_five_sites_with_four_events_each_are_all_in_the_figures(tmp_path):
    frames = {f"s{n}": figures.with_events(150, 4, n) for n in range(5)}
    run, _ = figures.finish(world_of(tmp_path, frames), cohorts.study(training=SEARCH))
    assert run.pooled.model.sites == run.within_site_sites == list(frames)
    assert list(run.pooled.model.metrics.reasons) == ["concordance"] and run.pooled.model.curves
    assert run.within_site_interval and run.pooled.gain.interval and run.trials[0].rows == 1500
    assert {site.metrics.reason_codes["auroc"] for site in run.sites.values()} == {"withheld"}


def test_no_row_has_a_part_in_the_model_calibration_or_threshold_that_scores_it(monkeypatch):
    sites, scored = cohorts.cohorts({"a": 200, "b": 150}), []
    sites = {name: replace(one, outcomes=one.outcomes.copy()) for name, one in sites.items()}
    splits = {id(cohort): split(cohort, cohorts.study()) for cohort in sites.values()}
    monkeypatch.setattr(site_data, "split", lambda cohort, _: splits[id(cohort)])
    monkeypatch.setattr(site_data.SiteData, "secret", "")  # so that both runs draw alike
    monkeypatch.setattr(evaluate, "scores", lambda *a: scored.append(scores(*a)) or scored[-1])
    federate(cohorts.study(), sites)
    for cohort in sites.values():
        rows = splits[id(cohort)].training[splits[id(cohort)].folds == 2]
        cohort.outcomes[rows] = 1 - cohort.outcomes[rows]
    federate(cohorts.study(), sites)
    for before, after in zip(scored[:2], scored[2:], strict=True):
        for key, (_, old) in before.groups.items():  # the federation's model, and the site's own
            new, own = after.groups[key].summary, old.folds == 2
            np.testing.assert_array_equal(new.risks[:, own], old.risks[:, own])
            np.testing.assert_array_equal(new.labels[own], old.labels[own])
            assert (new.risks[:, ~own] != old.risks[:, ~own]).all()


def test_adding_rounds_trains_the_folds_models_too(tmp_path):
    world, five = World(tmp_path), {"evaluation": {"folds": 3}}
    whole = world.begin(cohorts.quick({"rounds": 5}, **five)).advance()
    world.command(
        commands.extend(world.begin(cohorts.quick(**five)).advance(), world.checkpoint, 2)
    )
    assert world.advance().pooled.model == whole.pooled.model


def test_a_site_that_left_after_the_additive_fit_is_not_new_to_the_model(tmp_path):
    world = world_of(tmp_path, cohorts.frames(dict.fromkeys("abc", 200)))
    world.begin(cohorts.study(evaluation={"local_baseline": False}))
    world.advance(lambda _: world.run.training.findings.additive)
    world.command(commands.drop(world.run, "c"))
    assert world.advance().status == "finished" and "c" not in world.run.rounds_trained
    with pytest.raises(ConflictError, match="helped to fit"):
        commands.score(world.run, world.checkpoint, "c")


def test_a_run_says_who_trained_for_how_many_rounds(tmp_path):
    world = world_of(tmp_path, cohorts.frames(dict.fromkeys("abcde", 200)))
    world.begin(cohorts.quick({"rounds": 6}, federation={"min_sites": 3}))
    world.advance(in_round(6), silent=["e"])
    world.command(commands.drop(world.run, "d"))
    run = results.view(world.advance(silent=["e"]), {})
    assert [site.rounds_trained for site in run.sites.values()] == [6, 6, 6, 5, 0]
    assert not any(site.external for site in run.sites.values())
    page = report.render(run, [])
    assert (
        "trained on 640 rows at 4 sites" in page and "d trained 5 of the 6 rounds, and then" in page
    )
    assert "tested on 120 held-out rows, from a, b, c." in page
    with pytest.raises(ConflictError, match="d trained this model for 5 of its 6 rounds"):
        commands.score(world.run, world.checkpoint, "d")


def test_a_checkpoint_does_not_win_because_a_site_missed_its_validation(tmp_path):
    frames = cohorts.frames({"a": 300, "b": 300})
    frames["noise"] = cohorts.frame(900, 5).assign(outcome=np.arange(900) % 2)
    study = cohorts.study(
        training={
            "hidden": [],
            "learning_rate": 1e-5,
            "weight_decay": 0,
            "sparsity": 0,
            "local_steps": 8,
        },
        federation={"min_sites": 2},
        evaluation={"local_baseline": False},
    )
    world = world_of(tmp_path, frames).begin(study)
    world.advance(lambda machine: machine.brief.step.kind == "validate")
    world.advance(lambda machine: machine.brief.step.kind == "train", silent=["noise"])
    world.machine.heard("noise")
    first, *later = world.advance().training.findings.trials
    assert first.rows == 1200 < later[0].rows and first.loss < min(one.loss for one in later) - 0.02
    assert not first.chosen  # so slow a learner is better with more rounds


def test_with_no_test_rows_other_sites_and_new_ones_still_score_all_of_theirs(tmp_path):
    world = world_of(tmp_path, cohorts.frames(dict.fromkeys("abcd", 200)))
    study = cohorts.quick(test_fraction=0, evaluation={"leave_one_site_out": True})
    world.begin(study, "abc").advance()
    figures.check_true(results.view(world.run, {}), figures.scored_rows(world))
    world.command(commands.score(world.run, world.checkpoint, "d"))
    run = results.view(world.advance(), {})
    assert [run.sites[name].performance.left_out.rows for name in "abc"] == [200] * 3
    assert run.pooled.left_out.metrics.auroc > 0.7 and run.pooled.left_out_recalibrated.rows == 600
    assert run.sites["d"].performance.model.rows == run.sites["d"].performance.local.rows == 200
    page = report.render(run, [])
    assert (
        "Leave-one-site-out" in page and "As shipped" in page and "has not been tested" not in page
    )


def test_a_model_left_without_a_site_is_shown_as_shipped_and_then_recalibrated():
    frames = cohorts.frames({"a": 900, "b": 900}) | {"rare": cohorts.frame(900, 7, intercept=-3)}
    sites = {name: cohorts.cohort(rows) for name, rows in frames.items()}
    run, _ = federate(cohorts.quick(evaluation={"leave_one_site_out": True}), sites, 5)
    rare = run.sites["rare"].performance
    assert rare.left_out.metrics.observed_expected < 0.5 and not rare.left_out.by_construction
    assert rare.left_out_recalibrated.metrics.observed_expected == pytest.approx(1, abs=0.03)


def test_ties_with_a_sites_own_model_are_counted():
    run, _ = federate(cohorts.quick(evaluation={}), cohorts.cohorts())
    for site, alone in zip(run.sites.values(), (0, None, 1), strict=True):
        local = site.performance.local
        area = site.metrics.auroc if alone is None else alone
        local = local.model_copy(
            update={"metrics": local.metrics.model_copy(update={"auroc": area})}
        )
        site.performance = site.performance.model_copy(update={"local": local})
    assert "higher AUROC at 1, the same at 1 and the lower at 1." in " ".join(
        summary.sentences(run)
    )
