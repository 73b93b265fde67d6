"""What a model, and the figures about it, can show of one patient."""

import numpy as np
import pytest
import safetensors.numpy

from rarefed.simulation.in_process import federate
from rarefed_aggregator.run import commands
from rarefed_node.control import ledger
from rarefed_node.control.check import check, plan_for
from rarefed_node.control.ledger_reader import LedgerReader
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.split import split
from rarefed_node.training import reference, trainer
from rarefed_shared.model.network import Network
from rarefed_shared.results import Assessment
from rarefed_shared.study import Recipe
from tests.support import cohorts, figures, studies
from tests.support.readings import rows_in_weights
from tests.support.world import World, in_round

MANUAL = figures.DEFAULT_POLICY | {"approval": "manual"}
ONE_STEP = {"local_steps": 1, "batch_size": 5, "learning_rate": 1, "hidden": [4096, *[16] * 5]}
AT_THE_LIMITS = {"local_steps": 8, "batch_size": 8, "learning_rate": 0.1}


def rows_found(training, size, seed):
    random, names = np.random.default_rng(seed), [f"x{n}" for n in range(12)]
    rows = {site: random.random((size, 12)) for site in "abc"}
    sites = {
        site: Cohort(
            dict(zip(names, x.T, strict=True)), (random.random(size) < 0.3).astype(np.intp)
        )
        for site, x in rows.items()
    }
    study = cohorts.study(
        features={name: {"type": "number"} for name in names},
        recipe="paper-no-mixup",
        training={"rounds": 1} | training,
        evaluation={"local_baseline": False},
        test_fraction=0,
    )
    scaled = np.vstack([(x - x.min(axis=0)) / np.ptp(x, axis=0) for x in rows.values()])
    return rows_in_weights(federate(study, sites, 5)[1], study, scaled, 3)


def test_rows_could_be_read_from_weights_under_the_usual_adam(monkeypatch):
    monkeypatch.setattr(reference, "ADAM_EPSILON", 1e-8)
    monkeypatch.setattr(
        trainer.Trainer, "start_engine", lambda _, *a: reference.TorchEngine(*a, "cpu")
    )
    assert rows_found(ONE_STEP, 200, 0) >= 4


@pytest.mark.parametrize("size", [20, 200])
@pytest.mark.parametrize("hidden", [[1024], [1024, 16, 16, 16], [1024, 4, 4, 4]])
def test_no_row_can_be_read_at_the_limits_of_the_default_policy(size, hidden):
    assert [rows_found(AT_THE_LIMITS | {"hidden": hidden}, size, seed) for seed in range(3)] == [
        0
    ] * 3


@pytest.mark.parametrize(
    ("training", "key"),
    [
        (ONE_STEP, "max_width"),
        ({"hidden": [16] * 5}, "max_layers"),
        ({"learning_rate": 1}, "max_learning_rate"),
        ({"batch_size": 5}, "min_batch_size"),
        ({"local_steps": 1}, "min_steps"),
        ({"local_epochs": 1}, "min_steps"),  # at a larger site it would do
    ],
)
def test_invertible_training_is_refused_before_anyone_approves(tmp_path, training, key):
    world = World(tmp_path, {"a": 100, "b": 100}, MANUAL)
    study = cohorts.study(recipe="paper-no-mixup", training=training)
    run = world.begin(study).advance()
    assert (run.status, run.error_code) == ("failed", "policy") and f"policy.{key}" in run.error
    assert [one.state for _, one in world.states["a"].approvals.newest(0, 9)] == ["refused"]
    assert f"policy.{key}" in " ".join(
        check(world.states["a"].site_file(), plan_for(study)).problems
    )


@pytest.mark.parametrize("recipe", Recipe.__args__)
def test_every_recipe_passes_at_a_site_of_twenty_rows(tmp_path, recipe):
    is_exact = recipe == "regression"  # which takes only complete rows, and has no layers
    tables = cohorts.frames({"a": 20, "b": 60})
    tables = {name: rows.fillna(220) if is_exact else rows for name, rows in tables.items()}
    world = studies.world(tmp_path, tables)
    for training in ({},) if is_exact else ({}, {"rounds": 1, "hidden": [1024]}):
        study = cohorts.study(
            recipe=recipe, training=training, evaluation={"local_baseline": False}
        )
        assert check(world.states["a"].site_file(), plan_for(study)).ok
        assert training or world.begin(study).advance().status == "finished"


@pytest.mark.parametrize("scaling", ["site-minmax", "federation-zscore"])
@pytest.mark.parametrize("min_cell", [1, 5])
def test_values_that_few_patients_have_stay_out_of_the_weights(scaling, min_cell):
    sites, codes = cohorts.cohorts(), [f"p{n}" for n in range(22)]
    for name, cohort in sites.items():
        cohort.columns["postcode"] = np.arange(len(cohort.outcomes)) % 2.0
        cohort.columns["postcode"][:20] += (
            np.arange(2, 22) * (name == "north") - cohort.columns["postcode"][:20]
        )
    features = {"postcode": {"type": "category", "values": codes}}
    study = cohorts.quick(
        {"hidden": [], "scaling": scaling, "local_steps": 50}, features=features, test_fraction=0
    )
    _, model = federate(study, sites, min_cell)
    matrix = Network(model.card.widths).layers(model.weights)[0][0]
    assert matrix[:2].all() and np.count_nonzero(matrix[2:, 1]) == (20 if min_cell == 1 else 0)


def test_a_value_that_is_rare_at_every_site_but_not_in_all_is_learnt_from():
    frames = {f"s{n}": cohorts.frame(40, n).assign(smoker=[1] * 3 + [0] * 37) for n in range(30)}
    _, model = federate(cohorts.quick(), {n: cohorts.cohort(r) for n, r in frames.items()}, 5)
    assert model.card.federation.scaling[2].spread > 0


@pytest.mark.parametrize(("by_patient", "others"), [(False, 0), (True, 0), (True, 5)])
def test_one_patients_admissions_are_not_a_baseline(by_patient, others):
    rows = cohorts.frame(200).assign(chol=np.nan)
    rows.loc[:7, ["mrn", "chol"]] = "X", 41.7
    rows.loc[8 : 7 + others, "chol"] = 200
    run, _ = federate(cohorts.quick(), {"a": cohorts.cohort(rows, by_patient)}, 5)
    assert run.baseline[1].mean == (None if by_patient else pytest.approx(41.7))


def test_the_rows_of_a_split_tell_nothing_of_a_small_count():
    def sizes(events, count):
        cohort = cohorts.cohort(figures.with_events(103, events))
        return tuple(count(cohort, fraction) for fraction in (0.1, 0.2, 0.3, 0.5))

    def class_by_class(cohort, fraction):
        return sum(int(fraction * n + 0.5) for n in np.bincount(cohort.outcomes))

    def published(cohort, fraction):
        return len(split(cohort, cohorts.study(test_fraction=fraction)).test)

    assert len({sizes(events, class_by_class) for events in range(1, 5)}) > 1
    assert len({sizes(events, published) for events in range(1, 5)}) == 1
    sites = {
        "a": cohorts.cohort(figures.with_events(300, 20)),
        "b": cohorts.cohort(cohorts.frame(300)),
    }
    run, _ = federate(cohorts.quick(), sites, 5)
    assert run.sites["a"].class_counts is None and run.sites["b"].class_counts


@pytest.mark.parametrize(("cells", "site"), [(1, {}), (8, {"patient_id": "mrn"}), (8, {})])
def test_a_fault_in_a_few_cells_looks_like_any_wait_for_the_operator(tmp_path, cells, site):
    world, rows = World(tmp_path, {"a": 100, "b": 100}, MANUAL), cohorts.frame(100)
    rows.loc[: cells - 1, ["mrn", "sex"]] = "X", "intersex"
    cohorts.write_site(tmp_path / "a", rows, figures.DEFAULT_POLICY, **site)
    faulty, unapproved = (world.begin(cohorts.quick()).ask(name) for name in "ab")
    if cells > 1 and not site:  # eight patients
        assert 'column "sex": some values are not among' in faulty.frame.refusal.reason
    else:
        faulty.frame.hold.ticket.CopyFrom(unapproved.frame.hold.ticket)
        assert faulty.frame == unapproved.frame and 'column "sex"' in faulty.cause


@pytest.mark.parametrize("masking", [True, False])
def test_the_approval_and_the_ledger_tell_all_that_left(tmp_path, masking):
    frames = cohorts.frames({"a": 300}) | {name: figures.with_events(100, 3) for name in "bc"}
    world = World(tmp_path, frames=frames)
    study = cohorts.study(training={"rounds": 2, "hidden": []}, federation={"masking": masking})
    world.begin(study).advance()
    state = world.states["b"]
    approved = " ".join(state.approvals.newest(0, 1)[0][1].summary)
    for told in (
        "age 18 to 110 years",
        "sex (female, male)",
        "ill: 1",
        "learnt from your patients",
    ):
        assert told in approved
    readable = approved.partition("can read, of this site alone:")[2].partition("asked: it")[0]
    with state.store.transaction() as db:
        entries = LedgerReader(state.store, world.run.id).newest(0, 999)
        answers = [one for one in entries[::-1] if "flow" in one.figures]
        kept = [
            safetensors.numpy.load(ledger.terms(db, one.id)) for one in answers if one.has_terms
        ]
    assert all(words in approved for one in answers for words in one.figures["summed"])
    assert all(name.replace("_", " ") in readable for name in Assessment.figures())
    assert answers[0].figures["standings"] == [1] and answers[0].figures["min_cells"] == 5
    sent = [r.tensors["terms"][:-3] for name, r in world.received if name == "b" and r.tensors]
    sent = [terms for terms in sent if len(terms)] * (not masking)
    for parts, terms in zip(kept, sent, strict=True):
        assert sorted(np.concatenate([part.ravel() for part in parts.values()])) == sorted(terms)


def test_an_approval_to_score_claims_no_training_and_one_of_two_sites_warns(tmp_path):
    world = World(tmp_path)
    world.begin(cohorts.quick(), ["north", "south"]).advance()
    world.command(commands.score(world.run, world.checkpoint, "west"))
    world.advance()
    trains, scores = (world.states[n].approvals.newest(0, 1)[0][1] for n in ("north", "west"))
    assert "the other site can work out this site's part" in " ".join(trains.unusual)
    scores = " ".join(scores.summary)
    assert (
        not {"Trains", "Masked:", "weights"} & set(scores.split()) and "its test figures" in scores
    )


@pytest.mark.parametrize("policy", [{"columns": ["age"]}, {"min_rows": 999}, {"min_steps": 9}])
def test_a_policy_edit_reaches_an_open_run_at_its_next_step(tmp_path, policy):
    world = World(tmp_path).begin(cohorts.quick())
    world.advance(in_round(2))
    cohorts.write_site(tmp_path / "west", cohorts.frame(140, 2), policy)
    assert f"policy.{min(policy)}" in world.advance().error and world.run.round == 1
