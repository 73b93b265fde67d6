"""The aggregator sees only sums."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarefed_aggregator.run import recording
from rarefed_node.gate.gate import Gate
from rarefed_proto.v1 import masking_pb2 as pb
from rarefed_shared import sums
from rarefed_shared.plan.proof import TAG_LIMBS
from tests.support import cohorts
from tests.support.world import World, in_round

SITES = {"a": 120, "b": 100, "c": 90, "d": 80, "e": 70}
LENIENT = {"min_sites": 3}


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, SITES)


@pytest.fixture(scope="module")
def lasting_world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"), SITES)


class Spy:
    """Keeps each site's true terms, and every sum that the aggregator obtained."""

    def __init__(self, patch):
        self.terms, self.sums = {}, []
        answer, close_step = Gate.answer, recording.close_step

        def answering(gate, brief, *rest):
            done = answer(gate, brief, *rest)
            self.terms[brief.model_dump_json(), gate.site.name] = done.terms.values
            return done

        def closing(change, checkpoint, total, reports):
            if total.layout:
                self.sums.append((change.run.plan.step, list(reports), total.values))
            close_step(change, checkpoint, total, reports)

        patch.setattr(Gate, "answer", answering)
        patch.setattr(recording, "close_step", closing)

    def updates(self):
        return [terms for (brief, _), terms in self.terms.items() if '"kind":"train"' in brief]


@pytest.mark.slow
def test_masked_and_unmasked_runs_give_the_same_results(tmp_path):
    world = World(tmp_path)  # no site has a small count, which only masking would let into a sum
    masked, clear = (
        world.begin(cohorts.study(federation={"masking": flag})).advance() for flag in (None, False)
    )
    assert (masked.plan.masked, clear.plan.masked, masked.status) == (True, False, "finished")
    assert masked.model_sha256 == clear.model_sha256
    assert masked.pooled.model.metrics.auroc == clear.pooled.model.metrics.auroc


def test_no_update_is_received_stored_or_follows_from_two_sums(world, monkeypatch):
    spy, seen = Spy(monkeypatch), []
    for silent in ([], ["e"], ["d"]):  # the same study again, with a dropout in its first round
        world.begin(cohorts.quick(federation=LENIENT)).advance(in_round(1, pb.PHASE_INPUT))
        assert world.advance(silent=silent).status == "finished"
        seen += [tensor for _, reply in world.received for tensor in reply.tensors.values()]
        seen += [change.masked_sum for change in world.commits if change.masked_sum is not None]
    totals = [total for step, _, total in spy.sums if step.kind == "train"]
    size = len(totals[0])
    seen = [vector[:size] for vector in seen if len(vector) == size + TAG_LIMBS] + totals
    candidates = np.array(seen + [a - b for a, b in itertools.permutations(seen, 2)])[:, 1:-1]
    assert len(spy.updates()) > 30
    for update in spy.updates():
        # Not even nearly, in units of one row's weight: a real update is some 1e7 away from zero.
        assert np.abs((candidates - update[1:-1]).astype(float)).max(axis=1).min() > 1e6
    # The check can fail: without masking, updates are among what is received.
    world.begin(cohorts.quick(federation={"masking": False})).advance()
    received = [one[:-TAG_LIMBS] for _, reply in world.received for one in reply.tensors.values()]
    assert any(np.array_equal(vector, spy.updates()[-1]) for vector in received)


@settings(max_examples=20)
@given(
    st.integers(0, 10**6),
    st.dictionaries(st.integers(0, 14), st.sampled_from(sorted(SITES)), max_size=2),
)
@pytest.mark.slow
def test_dropouts_at_any_phase_leave_the_contributors_exact_sum(lasting_world, seed, drops):
    world = lasting_world
    with pytest.MonkeyPatch.context() as patch:
        spy = Spy(patch)
        study = cohorts.quick({"alpha": 0.1 + seed / 1e6}, federation=LENIENT)
        world.begin(study)
        for phase in range(200):
            if world.machine is None:
                break
            brief, before = world.machine.brief.model_dump_json(), len(spy.sums)
            world.phase(silent=[name for when, name in drops.items() if when <= phase])
            for _, contributors, total in spy.sums[before:]:
                expected = sum(spy.terms[brief, name] for name in contributors)
                np.testing.assert_array_equal(total, expected)
    assert (world.run.status, world.run.round) == ("finished", 3) and len(spy.sums) >= 6


def test_many_sites_mask_over_a_sparse_ring_and_survive_a_dropout(tmp_path, monkeypatch):
    world, spy = World(tmp_path, {f"s{n}": 40 for n in range(24)}), Spy(monkeypatch)
    world.begin(cohorts.quick(federation={"min_sites": 20})).advance(in_round(1))
    brief = world.machine.brief.model_dump_json()
    assert len(world.machine.task("s0")[0].masking.peers) == 17
    world.advance(in_round(2), silent=["s3", "s11"])
    _, contributors, total = spy.sums[-1]
    assert len(contributors) == 22
    np.testing.assert_array_equal(total, sum(spy.terms[brief, name] for name in contributors))


def test_the_masked_sum_is_committed_before_shares_are_asked_for(world):
    world.begin(cohorts.quick()).advance(in_round(1, pb.PHASE_UNMASK))
    assert world.commits[-1].masked_sum is not None
    assert list(world.run.seal.contributions) == list(SITES)


def test_after_the_first_step_keys_ride_on_messages_that_travel_anyway(world):
    world.begin(cohorts.quick()).advance(in_round(1))
    phases = []
    while in_round(1)(world.machine) or in_round(2)(world.machine):
        phases.append(world.machine.task("a")[0].masking.phase)
        world.phase()
    assert phases == [pb.PHASE_INPUT, pb.PHASE_UNMASK] * 2


def test_a_restarted_node_resends_the_same_bytes(world):
    world.begin(cohorts.quick()).advance(in_round(2, pb.PHASE_INPUT))
    first = world.ask("a")
    world.restart_node("a")
    world.deliver("a", world.ask("a"))  # it asks for the run's state
    second = world.ask("a")
    assert first.frame == second.frame
    np.testing.assert_array_equal(first.tensors[sums.TERMS], second.tensors[sums.TERMS])


@pytest.mark.parametrize("key", ["channel", "offer"])
def test_a_key_that_its_site_did_not_sign_is_refused(world, key):
    world.begin(cohorts.quick()).advance(in_round(1, pb.PHASE_INPUT))
    task, models = world.machine.task("a")
    peers = task.masking.peers
    getattr(peers["b"], key).CopyFrom(getattr(peers["c"], key))
    assert "is not signed by" in world.ask("a", (task, models)).frame.refusal.reason


def test_a_node_does_not_answer_a_masked_studys_step_in_the_clear(world):
    world.begin(cohorts.quick()).advance(in_round(1, pb.PHASE_INPUT))
    task, models = world.machine.task("a")
    task.ClearField("masking")
    assert "not masked as the study says" in world.ask("a", (task, models)).frame.refusal.reason


def test_a_spoilt_masked_update_fails_the_sum_and_not_the_model(world):
    good = world.begin(cohorts.quick()).advance(in_round(2, pb.PHASE_INPUT)).model_sha256
    reply = world.ask("a")
    reply.tensors[sums.TERMS][5] += 1 << 50
    world.deliver("a", reply)
    run = world.advance()
    assert (run.status, run.model_sha256) == ("failed", good) and "was refused" in run.error
