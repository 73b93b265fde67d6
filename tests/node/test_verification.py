"""Real nodes, against an aggregator that lies."""

import json
import random
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import structlog
from hypothesis import given
from hypothesis import strategies as st

from rarefed.simulation.sites import POLICIES, from_files
from rarefed_aggregator.run import commands
from rarefed_node import responder, views
from rarefed_node.briefs import parse
from rarefed_node.gate.gate import Gate
from rarefed_node.site_file import Policy, load
from rarefed_node.verification import alarms
from rarefed_node.verification.alarms import TamperingError
from rarefed_node.verification.attempts import MAX_VARIANTS
from rarefed_node.verification.tags import Tagger
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared.plan.proof import CURRENT, EARLIER, TOTAL, tensors_digest
from rarefed_shared.wire import masks
from tests.support import cohorts
from tests.support.tampering import alterations, rewinding
from tests.support.world import World, in_round

SITES = {"a": 130, "b": 120, "c": 110, "d": 100}
DEFAULT = Policy().model_dump(include={"approval", "require_masking"})
SEARCH = {"rounds": 2, "local_steps": 4, "hidden": [4]}


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, SITES, DEFAULT)


def pending(world, name):
    asked = world.states[name].approvals.newest(0, 50)
    return [one for _, one in asked if one.state == "pending"]


def approve(world, *names):
    for name in names or world.machine.members:
        if world.ask(name).frame.hold.code == "approval":
            world.states[name].approvals.approve(pending(world, name)[0].id, views.Approval())
    return world


def begin(world, study=None, sites=None):
    return approve(world.begin(study or cohorts.quick(), sites))


def with_state(world, name):
    """The task as it is sent to a node that has just been restarted."""
    world.restart_node(name)
    reply = world.ask(name)
    if reply.frame.refusal.remedy == pb.REMEDY_SEND_STATE:
        world.deliver(name, reply)
    world.restart_node(name)
    return world.machine.task(name)


def edited(task, change):
    brief = json.loads(task.brief)
    change(brief)
    task.brief = json.dumps(brief)
    return task


def released(reply):
    """What in a reply follows from patients, or opens something that does."""
    answer = reply.frame.answer
    terms = [tensor.tobytes() for tensor in reply.tensors.values()]
    found = (terms, answer.report, answer.stamp, dict(answer.masking.shares))
    return found if any(found) else None


def is_caught(reply):
    return reply.frame.refusal.code == "tampering" and not released(reply)


def is_respelt(false, true):
    """As by leaving out a field that is at its default."""
    with suppress(TamperingError):
        return false != true and parse(false).model_dump_json() == true
    return False


def try_everything(world, name, task, dice, tried, outcomes, allowed=()):
    """Each kind of alteration is tried once in each stage and phase."""
    where = (world.run.plan.stage, task[0].masking.phase, EARLIER + "final" in task[1])
    with rewinding(world, name) as rewind:
        honest = released(world.ask(name, task))
        if not (honest or world.machine.brief.masked):  # without its phase it is the next true task
            allowed = (*allowed, "masking shortened", "masking.phase PHASE_UNSPECIFIED")
        for what, altered in alterations(*task, dice):
            # The study is the same at every step, so a sample of it will do at each.
            if (where, what) in tried or (".study." in what and dice.random() > 0.06):
                continue
            tried.add((where, what))
            rewind()
            false_task = altered()
            if is_respelt(false_task[0].brief, task[0].brief):
                continue
            reply = world.ask(name, false_task)
            assert "internal error" not in reply.frame.refusal.reason, (where, what)
            # A field that changes nothing, such as the order of a map, may get the true answer.
            is_safe = released(reply) in (None, honest) or what.startswith(allowed)
            assert is_safe, (where, what)
            outcomes[reply.frame.refusal.code or reply.frame.WhichOneof("subject")] += 1


@pytest.mark.parametrize("case", ["default", "restarted", "unmasked", "dropout"])
@pytest.mark.slow
def test_no_altered_task_releases_anything(tmp_path, case):
    world = World(tmp_path, SITES, DEFAULT | {"require_masking": case != "unmasked"})
    federation = {"unmasked": {"masking": False}, "dropout": {"min_sites": 3}}.get(case, {})
    quick = cohorts.quick(federation=federation)
    begin(world, cohorts.study(training=SEARCH) if case == "default" else quick)
    dice, tried, outcomes = random.Random(case), set(), Counter()
    # Where a study allows dropouts, a step with one site fewer is one that an honest run may have.
    allowed = ("brief.members shortened",) * (case == "dropout")
    while world.machine:
        silent = ["d"] * (case == "dropout" and world.run.round >= 1)
        name = dice.choice(sorted(world.machine.awaited - set(silent)))
        task = with_state(world, name) if case == "restarted" else world.machine.task(name)
        if case != "dropout" or silent:
            try_everything(world, name, task, dice, tried, outcomes, allowed)
        world.phase(silent)
    assert world.run.status == "finished" and outcomes["tampering"] > 100, outcomes


def test_a_node_does_not_evaluate_weights_that_the_sums_do_not_give(world):
    begin(world).advance(lambda machine: machine.brief.step.kind == "evaluate")
    task, tensors = with_state(world, "a")
    crafted = {name: np.ones_like(one) for name, one in world.checkpoint.items()}
    edited(task, lambda brief: brief.update(tensors=tensors_digest(crafted)))
    reply = world.ask("a", (task, tensors | {CURRENT + n: one for n, one in crafted.items()}))
    assert is_caught(reply) and "weights are not those" in reply.frame.refusal.reason


def test_settings_that_a_study_leaves_open_are_not_the_aggregators_to_choose(world):
    begin(world, cohorts.study(training=SEARCH)).advance(in_round(1))
    task, tensors = world.machine.task("a")
    assert '"batch_size":' in task.brief.split('"step":')[-1]
    head, _, tail = task.brief.rpartition('"batch_size":')
    task.brief = f'{head}"batch_size":1{tail}'
    assert is_caught(world.ask("a", (task, tensors)))


def test_an_alarm_is_loud_and_ends_the_nodes_work_for_that_run_alone(world, monkeypatch):
    monkeypatch.setattr(responder, "log", structlog.get_logger())  # one in use is not captured
    begin(world).advance(in_round(2, masking.PHASE_INPUT))
    task, tensors = with_state(world, "a")
    with structlog.testing.capture_logs() as logged:
        assert is_caught(world.ask("a", (task, tensors | {TOTAL: tensors[TOTAL] + 1})))
    assert [one["run"] for one in logged if one["log_level"] == "critical"] == [world.run.id]
    with world.states["a"].store.transaction() as db:
        (alarm,) = alarms.newest(db)
        assert db.execute("SELECT count(*) FROM ledger WHERE kind = 'ALARM'").fetchone()[0] == 1
    assert (alarm.run_id, "not what its contributors sent" in alarm.cause) == (world.run.id, True)
    world.restart_node("a")
    assert (world.advance().status, world.run.error_code) == ("failed", "tampering")
    assert begin(world).advance().status == "finished"


def test_a_new_site_fewer_contributors_or_the_loss_of_masking_asks_again(tmp_path):
    world = World(tmp_path, SITES, {"approval": "manual"})
    assert begin(world, sites="abc").advance().status == "finished"
    assert world.begin(cohorts.quick(), "abc").ask("a").frame.HasField("answer")
    for sites in ("abcd", "abd", "ab"):
        hold = world.begin(cohorts.quick(), sites).ask("a").frame.hold
        assert hold.reason == "awaiting its operator's approval of a change in the sites"
    approve(world).advance(in_round(2))
    world.command(commands.drop(world.run, "b"))
    assert world.ask("a").frame.hold.code == "approval"
    (asked,) = (one for one in pending(world, "a") if one.sites == ["a"])
    assert (asked.masked, asked.fewest_contributors) == (False, 1)


def test_by_default_a_node_refuses_a_run_without_masking(world):
    run = world.begin(cohorts.quick(), ["a"]).advance()
    assert (run.status, run.error_code) == ("failed", "policy") and "require_masking" in run.error


def test_fingerprints_differ_if_one_operator_is_shown_a_forged_site(world):
    world.begin(cohorts.quick())
    world.ask("a"), world.ask("b")
    task, _ = world.machine.task("c")
    world.enrol("d")
    world.ask("c", (edited(task, lambda brief: brief["keys"].update(world.keys)), {}))
    a, b, c = (pending(world, name)[0].fingerprint for name in "abc")
    assert a == b != c


def ask_for(world, name, contributors, phase, confirmations=()):
    task, tensors = world.machine.task(name)
    task.masking.phase = phase
    task.masking.contributors[:] = contributors
    task.masking.confirmations.update(dict(confirmations))
    return world.ask(name, (task, tensors))


def test_sites_told_different_lists_of_contributors_give_no_share_of_a_mask_key(tmp_path):
    world = World(tmp_path, SITES | {"e": 90})
    world.begin(cohorts.quick(federation={"min_sites": 3})).advance(lambda m: m.run.seal)
    lists = {"a": "abc", "b": "abd", "c": "abc", "d": "abd", "e": "ace"}
    signed = {
        name: ask_for(world, name, listed, masking.PHASE_CONFIRM).frame.answer.masking.confirmation
        for name, listed in lists.items()
    }
    assert all(signed.values())
    for name, listed in lists.items():
        assert is_caught(ask_for(world, name, listed, masking.PHASE_UNMASK, signed))


@pytest.mark.parametrize("few", ["a", "ab", "aab", "abx", "bcd", "cba"])
def test_a_node_stands_by_no_list_that_is_short_or_not_of_the_runs_sites(tmp_path, few):
    world = World(tmp_path, SITES)
    world.begin(cohorts.quick(federation={"min_sites": 3})).advance(lambda m: m.run.seal)
    assert is_caught(ask_for(world, "a", few, masking.PHASE_CONFIRM))


def test_a_node_never_gives_up_both_secrets_of_a_site_even_after_a_restart(tmp_path):
    world = World(tmp_path, SITES)
    world.begin(cohorts.quick(federation={"min_sites": 3})).advance(lambda m: m.run.seal)
    first = released(world.ask("a"))
    world.restart_node("a")
    assert released(world.ask("a")) == first and len(first[-1]) == 4
    signed = {n: ask_for(world, n, "abc", masking.PHASE_CONFIRM) for n in "abc"}
    assert is_caught(signed["a"]) and signed["b"].frame.answer.masking.confirmation


def test_one_offer_never_masks_two_vectors(world, monkeypatch):
    begin(world).advance(in_round(2, masking.PHASE_INPUT))
    task, answer = with_state(world, "a"), Gate.answer
    assert world.ask("a", task).tensors

    def differently(*arguments):  # as a GPU may
        done = answer(*arguments)
        done.terms.values[3] += 1
        return done

    monkeypatch.setattr(Gate, "answer", differently)
    world.restart_node("a")
    again = world.ask("a", task)
    assert again.frame.refusal.remedy == pb.REMEDY_NEW_KEYS and not released(again)


def test_neighbours_follow_from_the_sites_own_randomness_and_not_from_their_names(tmp_path):
    world, seen = World(tmp_path, {f"s{n}": 40 for n in range(24)}), []
    for _ in range(3):
        world.begin(cohorts.quick()).phase()
        world.phase()
        task, _ = world.machine.task("s0")
        seen.append(frozenset(task.masking.peers))
    assert task.masking.phase == masking.PHASE_OFFER and len(set(seen)) > 1
    chosen = masks.Ring(world.machine.members, b"chosen").circles["s0"]
    task.masking.ClearField("peers")
    for name in chosen:
        task.masking.peers[name].CopyFrom(world.machine.task(name)[0].masking.peers[name])
    assert is_caught(world.ask("s0", (task, {})))


def test_a_site_that_lost_its_state_rejoins_only_with_the_rows_that_it_began_with(world, tmp_path):
    undisturbed = begin(world, cohorts.quick({"rounds": 5})).advance().model_sha256
    begin(world).advance()
    rows = cohorts.frames(SITES)["b"]
    world.install("b", tmp_path / "new", rows.assign(chol=rows.chol * 10), DEFAULT)
    world.command(commands.extend(world.run, world.checkpoint, 2))
    world.command(commands.rekey(world.run, world.keys))
    approve(world).advance(in_round(4, masking.PHASE_INPUT))
    reply = world.ask("b", with_state(world, "b"))
    assert (reply.frame.hold.code, reply.retry, released(reply)) == ("other-rows", True, None)
    cohorts.write_site(tmp_path / "new", rows, DEFAULT)
    assert (world.advance().status, world.run.model_sha256) == ("finished", undisturbed)


@pytest.mark.parametrize("phase", [masking.PHASE_INPUT, masking.PHASE_UNMASK])
def test_a_site_that_is_invited_again_goes_on_once_the_others_accept_its_key(world, phase):
    undisturbed = begin(world).advance().model_sha256
    begin(world).advance(in_round(2, phase))
    world.enrol("b")
    world.command(commands.rekey(world.run, world.keys))
    assert world.ask("a").frame.hold.code == "approval"
    assert approve(world).advance().model_sha256 == undisturbed


def test_a_run_fails_plainly_if_no_site_has_its_key(tmp_path):
    world = World(tmp_path, {"a": 130})
    world.begin(cohorts.quick()).advance(in_round(2))
    world.install("a", tmp_path / "new", cohorts.frame(130))
    world.command(commands.rekey(world.run, world.keys))
    assert (world.advance().status, world.run.error_code) == ("failed", "key-lost")


def test_a_new_site_scores_only_a_model_that_its_named_trainers_signed(world):
    begin(world, sites="abc").advance()
    world.command(commands.score(world.run, world.checkpoint, "d"))
    world.ask("d")
    (asked,) = pending(world, "d")
    assert (asked.mode, asked.sites) == ("score", ["a", "b", "c"])
    assert asked.fingerprint == world.states["a"].approvals.newest(0, 1)[0][1].fingerprint
    approve(world).restart_node("d")
    outcomes = Counter()
    try_everything(world, "d", world.machine.task("d"), random.Random(0), set(), outcomes)
    assert outcomes["tampering"] > 50 and "d" in world.advance().results


def test_last_bits_are_adopted_once_and_cannot_be_varied(tmp_path):
    world = World(tmp_path, SITES)
    world.begin(cohorts.quick(federation={"masking": False})).advance(in_round(1))

    def off_by(share):
        def change(brief):
            brief["plan"]["findings"]["scaling"][0]["offset"] *= 1 + share

        task, tensors = world.machine.task("a")
        return world.ask("a", (edited(task, change), tensors))

    with rewinding(world, "a"):
        assert is_caught(off_by(2e-12))
    task, tensors = with_state(world, "b")
    assert released(off_by(5e-13))
    world.restart_node("a")
    assert is_caught(world.ask("a", (task, tensors)))


def test_a_step_is_done_in_only_so_many_ways(tmp_path):
    world = World(tmp_path, {f"s{n}": 40 for n in range(7)})
    federation = {"masking": False, "min_sites": 2}
    world.begin(cohorts.quick(federation=federation)).advance(in_round(1))
    replies = []
    for chosen in range(1, MAX_VARIANTS + 2):
        members = ["s0", *(f"s{n + 1}" for n in range(6) if chosen >> n & 1)]
        task, tensors = world.machine.task("s0")
        edited(task, lambda brief, members=members: brief.update(members=members))
        replies.append(world.ask("s0", (task, tensors)))
    assert [bool(released(reply)) for reply in replies] == [True] * MAX_VARIANTS + [False]


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 1023, 1025, 40_000]), st.integers(0, 63))
def test_tags_accept_the_true_sum_of_the_true_sites_and_nothing_else(seed, length, bit):
    dice, tagger = np.random.default_rng(seed), Tagger(seed.to_bytes(8))
    sent = {s: tagger.tagged(s, b"", dice.integers(-(2**61), 2**61, length)) for s in "abc"}
    total, stamps = sum(terms for terms, _ in sent.values()), {s: one[1] for s, one in sent.items()}
    assert tagger.verifies(total, stamps) and not Tagger(b"other").verifies(total, stamps)
    assert not tagger.verifies(total, {"a": stamps["a"], "b": stamps["b"]})
    assert not tagger.verifies(total - sent["c"][0], stamps)
    assert not tagger.verifies(total + sent["c"][0], stamps)
    total[dice.integers(len(total))] ^= np.int64(1) << bit
    assert not tagger.verifies(total, stamps)


def test_a_dropout_and_a_late_rejoin_give_one_model_however_nodes_catch_up(tmp_path):
    world, digests = World(tmp_path, SITES), set()
    for is_masked, restarts in ((False, False), (True, False), (True, True)):
        federation = {"min_sites": 3, "masking": is_masked}
        world.begin(cohorts.quick({"rounds": 6}, federation=federation)).advance(in_round(2))
        world.advance(in_round(4), silent=["d"])
        world.machine.heard("d")
        for name in SITES if restarts else ():
            world.restart_node(name)
        run = world.advance()
        assert (run.status, sorted(run.results)) == ("finished", list(SITES))
        digests.add(run.model_sha256)
    assert len(digests) == 1


def test_a_simulation_requires_masking_only_where_a_site_file_says_so(tmp_path):
    paths = {}
    for name, policy in {"silent": "{min_cell: 3}", "stated": "{require_masking: true}"}.items():
        paths[name] = cohorts.write_site(tmp_path / name, cohorts.frame(50))
        paths[name].write_text(f"source: rows.csv\npolicy: {policy}\n")
    files = from_files(paths, POLICIES["open"], tmp_path / "simulated")
    assert [load(file).policy.require_masking for file in files.values()] == [False, True]
