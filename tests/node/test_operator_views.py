"""What the node tells its operator: the check's verdict, the ledger's words, the patient's form."""

from typing import get_args

import numpy as np
import pytest

from rarefed_node import patient_form
from rarefed_node.control import ledger_words
from rarefed_node.control.check import check, plan_for
from rarefed_node.control.ledger_reader import LedgerReader
from rarefed_node.data.table import nearest
from rarefed_node.site_file import SiteFile
from rarefed_shared.plan.stage import AnyStep
from tests.support import cohorts, private
from tests.support.world import World

SIZES = {"a": 120, "b": 90}
STUDIES = {
    "quick": cohorts.quick(),
    "unmasked": cohorts.quick(federation={"masking": False}),
    "describe": cohorts.study(goal="describe", training={"learning_rate": 1}),
    "private": private.study(goal="describe"),
}
POLICIES = [
    {"require_masking": True, "max_learning_rate": 0.1},
    {"require_privacy": True},
    {"max_epsilon": 2},
    {"max_rounds": 2},
    {"max_parameters": 20},
    {"max_work": 5_000},
    {"min_rows": 100},
    {"min_update_patients": 80},
    {"columns": ["age", "outcome"]},
]


@pytest.mark.parametrize("policy", POLICIES, ids=lambda one: next(iter(one)))
def test_the_check_gives_the_verdict_of_a_real_run(tmp_path, policy):
    world, verdicts = World(tmp_path, SIZES, policy), []
    state = world.states["b"]
    for name, study in STUDIES.items():
        verdict = check(state.site_file(), plan_for(study), state.budget.against(study, None))
        world.begin(study)
        for _ in range(50):  # under privacy, too few rows are a wait that never ends
            if world.machine:
                world.phase()
        assert verdict.ok == (world.run.status == "finished"), (name, verdict, world.run.error)
        verdicts.append(verdict.ok)
    assert not all(verdicts)


@pytest.mark.parametrize(
    ("name", "header", "expected"),
    [
        ("chol", ["thal", "Cholesterol", "total_chol"], ["total_chol", "Cholesterol"]),
        ("cholesterol", ["thal", "CHOL"], ["CHOL"]),
        ("smoker", ["Smokes", "sex"], ["Smokes"]),
        ("chol", ["thal", "age"], []),
    ],
)
def test_the_nearest_columns(name, header, expected):
    assert nearest(name, header) == expected


def test_every_step_has_words_and_a_summary_adds_up_its_entries(tmp_path):
    steps = get_args(get_args(AnyStep)[0])
    assert {one.model_fields["kind"].default for one in steps} <= ledger_words.OF_KINDS.keys()
    world = World(tmp_path, SIZES)
    for name in ("quick", "unmasked"):
        run = world.begin(STUDIES[name]).advance()
        reader = LedgerReader(world.states["a"].store, run.id)
        entries, summary = reader.newest(0, 999), reader.summary()
        assert all(one.words != one.kind and one.study == "trial" for one in entries)
        assert summary.messages == sum(site == "a" for site, _ in world.received)
        assert set(summary.readable) == {words for one in entries for words in one.readable}
        assert set(summary.summed) == {words for one in entries for words in one.summed}
        seen = summary.summed if name == "quick" else summary.readable
        assert "model weights after each round, and their loss" in seen


def test_each_choice_on_the_form_means_what_its_label_says(tmp_path):
    world = World(tmp_path, SIZES)
    run, models = world.begin(cohorts.quick()).advance(), world.states["a"].models
    rules = {
        "age": {"from": "Months", "scale": 1 / 12},
        "chol": {"absent": True},
        "smoker": {"values": {"": "no", "no": "yes"}, "missing": ["9"]},
        "sex": {"values": {"female": "male", "male": "female"}},
    }
    site, model = SiteFile(source=tmp_path, columns=rules), models.model(run.id)
    age, smoker, sex = patient_form.of(model.card, site).fields
    assert (age.name, age.hint) == ("Months", "in the unit of our own records, 216 to 1,320")
    assert {one.label for one in smoker.choices} == {"no", "yes", "Not known"}
    meant = {"no": 0, "yes": 1, "female": 0, "male": 1, "Not known": np.nan}
    for one in smoker.choices:
        for other in sex.choices:
            patient = {"Months": 720, "smoker": one.code, "sex": other.code}
            (got,) = models.predict(run.id, site, [patient], False).predictions
            values = {
                "age": 60,
                "chol": np.nan,
                "smoker": meant[one.label],
                "sex": meant[other.label],
            }
            columns = {name: np.array([value], np.float32) for name, value in values.items()}
            assert got.risk == pytest.approx(model.predict(columns, "a")[0][1, 0], abs=1e-6)


def test_a_wait_on_a_fault_is_in_the_ledger_once_however_often_it_is_tried(tmp_path):
    world = World(tmp_path, SIZES).begin(cohorts.quick())
    (tmp_path / "a/site.yaml").write_text("polcy: {}")
    task, responder = world.machine.task("a"), world.responders["a"]
    first = responder.respond(world.identities["a"], *task)
    assert responder.respond(world.identities["a"], *task, first.frame.hold).is_told
    assert len(LedgerReader(world.states["a"].store, world.run.id).newest(0, 9)) == 1
