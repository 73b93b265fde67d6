"""The real state machine and the real nodes' responders, with the test as the network."""

import itertools
import random
from datetime import UTC, datetime, timedelta

from rarefed_aggregator.access.authority import Authority
from rarefed_aggregator.run import commands, given
from rarefed_aggregator.run.machine import Machine
from rarefed_aggregator.run.state import Arrays, RunRecord
from rarefed_node.link.identity import Identity
from rarefed_node.responder import Responder
from rarefed_node.state import NodeState
from rarefed_node.training.trainer import Trainer
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared.wire import keys
from rarefed_shared.wire.frames import to_frames
from tests.support import cohorts


class World:
    def __init__(self, folder, sizes=cohorts.SITES, policy=None, frames=None):
        Trainer().warm_up()
        self._authority, self._ids = Authority.create(), itertools.count()
        self.states, self.identities, self.responders = {}, {}, {}
        for name, rows in (frames or cohorts.frames(sizes)).items():
            self.install(name, folder / name, rows, policy)

    def install(self, name, folder, rows, policy=None):
        """A node with a new state and a new identity."""
        self.enrol(name)
        self.states[name] = NodeState(cohorts.write_site(folder, rows, policy), folder)
        self.restart_node(name)

    def enrol(self, name):
        key = keys.new_key()
        certificate = self._authority.for_site(key.public_key(), name, keys.SITE, timedelta(1))
        self.identities[name] = Identity(
            site=name,
            addresses=(),
            authority=self._authority.pem,
            certificate=keys.certificate_pem(certificate),
            key=keys.key_pem(key),
            issued_at=datetime.now(UTC),
        )

    @property
    def keys(self):
        return {name: identity.public_key for name, identity in self.identities.items()}

    def restart_node(self, name):
        self.responders[name] = Responder(self.states[name])

    def begin(self, study, sites=None, earlier=()):
        """`earlier` are what `finished` gave for the runs that the study names."""
        earlier = {one.model.card.run_id: one for one in earlier}
        study = given.completed(study, earlier)
        self.received, self.commits, self.arrays = [], [], Arrays()
        roster = {name: self.keys[name] for name in sites or self.states}
        run_id = f"{next(self._ids):012x}"
        for responder in self.responders.values():
            responder.keep_only(set(), {})
        self.commit(commands.start(run_id, study, roster, datetime.now(UTC), "test", earlier))
        self.restart_aggregator()
        return self

    def finished(self):
        return given.of_run(self.run, self.commits[-1].model)

    def commit(self, change):
        self.commits.append(change)
        self.run, self._stored = change.run, change.run.model_dump_json()
        self.arrays = self.arrays.after(change)

    def restart_aggregator(self):
        """Goes on from what was committed, and from nothing else."""
        run = RunRecord.model_validate_json(self._stored)
        self.machine = Machine(run, self.arrays) if run.status == "active" else None

    def command(self, change):
        self.commit(change)
        self.restart_aggregator()

    @property
    def checkpoint(self):
        return self.arrays.checkpoint

    def ask(self, name, task=None):
        task, tensors = task or self.machine.task(name)
        assert list(to_frames(pb.AggregatorFrame(), tensors))  # the wire can carry them
        return self.responders[name].respond(self.identities[name], task, tensors)

    def deliver(self, name, reply):
        self.received.append((name, reply))
        if reply.frame.HasField("hold"):
            return None
        if reply.frame.HasField("refusal"):
            return self.machine.refuse(name, reply.frame.refusal)
        return self.machine.answer(name, reply.frame.answer, reply.tensors)

    def settle(self):
        while self.machine and (change := self.machine.change()):
            self.commit(change)
            self.machine = self.machine.after(change)

    def phase(self, silent=()):
        """Every site that is asked answers, except the `silent`, for whom the deadline passes."""
        machine, request_id = self.machine, self.machine.request_id
        tasks = {name: machine.task(name) for name in sorted(machine.awaited) if name not in silent}
        for name, task in tasks.items():
            reply = self.ask(name, task)
            if self.deliver(name, reply) is True:  # it has asked for the run's state
                self.deliver(name, self.ask(name))
        machine.expire(request_id)
        self.settle()

    def advance(self, condition=lambda machine: False, silent=()):
        for _ in range(10_000):
            if self.machine is None or condition(self.machine):
                return self.run
            self.phase(silent)
        raise AssertionError("the run makes no progress")

    def endure(self, seed):
        """Finishes the run under a random schedule of loss, delay, repeats and restarts."""
        dice, in_flight = random.Random(seed), []
        while self.machine:
            roll = dice.random()
            if roll < 0.2 and self.machine.awaited:  # a task, perhaps not for the first time
                name = dice.choice(sorted(self.machine.awaited))
                in_flight.append((name, self.machine.task(name), None))
            elif 0.2 < roll < 0.22:
                self.restart_node(dice.choice(sorted(self.states)))
            elif 0.22 < roll < 0.23:
                self.restart_aggregator()
            elif 0.23 < roll < 0.25:
                self.machine.expire(self.machine.request_id)
            elif in_flight:
                name, task, reply = message = in_flight.pop(dice.randrange(len(in_flight)))
                fate = dice.random()
                if fate < 0.1:
                    in_flight.append(message)  # it will come twice
                if fate > 0.9:
                    continue  # lost
                if reply:
                    self.deliver(name, reply)
                elif (
                    task[0].ticket.request_id == self.machine.request_id
                ):  # a stream keeps tasks in order
                    in_flight.append((name, task, self.ask(name, task)))
            if dice.random() < 0.8:  # otherwise a restart may come between an answer and its commit
                self.settle()
        return self.run


def in_round(number, phase=None):
    """A condition for `advance`: that training round is open, in that phase of masking."""

    def reached(machine):
        step = machine.brief.step
        now = machine.task(machine.members[0])[0].masking.phase
        return step.kind == "train" and step.round == number and phase in (None, now)

    return reached
