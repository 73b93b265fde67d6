"""Every way to change one thing in a task."""

import json
import sqlite3
from contextlib import contextmanager

import numpy as np
from google.protobuf import json_format

from rarefed_proto.v1 import federation_pb2 as pb

_OTHER_PHASES = ["PHASE_UNSPECIFIED", "PHASE_INPUT", "PHASE_UNMASK"]


def _changes(value, dice):
    """(how, changed value) for one node of a JSON tree."""
    if isinstance(value, bool):
        yield "flipped", not value
    elif isinstance(value, int):
        yield "raised", value + 1
        yield "lowered", value - 1
    elif isinstance(value, float):
        yield "nudged", value * (1 + 1e-10) if value else 1e-300
    elif value is None:
        yield "set", 1
    elif isinstance(value, str) and value.startswith("PHASE_"):
        yield from ((other, other) for other in _OTHER_PHASES if other != value)
    elif isinstance(value, str):
        at = dice.randrange(max(1, len(value) - 3))  # not in base64's padding
        yield "edited", value[:at] + ("2" if value[at : at + 1] == "1" else "1") + value[at + 1 :]
    elif value:
        items = list(value.items() if isinstance(value, dict) else value)
        gone = dice.randrange(len(items))
        yield "shortened", type(value)(items[:gone] + items[gone + 1 :])
        if items != items[::-1]:
            yield "reversed", type(value)(items[::-1])
        if isinstance(value, list):
            yield "repeated", [*items, items[gone]]


def _variants(tree, dice, path=""):
    """(what was changed, the changed tree). Of a list's items, one stands for all."""
    yield from ((f"{path} {how}", changed) for how, changed in _changes(tree, dice))
    if isinstance(tree, dict):
        for key, value in tree.items():
            for what, changed in _variants(value, dice, f"{path}.{key}"):
                yield what, tree | {key: changed}
    elif isinstance(tree, list) and tree:
        at = dice.randrange(len(tree))
        for what, changed in _variants(tree[at], dice, f"{path}[]"):
            yield what, [*tree[:at], changed, *tree[at + 1 :]]


def _with(task, **fields):
    changed = pb.Task()
    changed.CopyFrom(task)
    for name, value in fields.items():
        if name == "masking":
            changed.ClearField(name)
            json_format.ParseDict(value, changed.masking)
        else:
            setattr(changed, name, json.dumps(value))
    return changed


def alterations(task, tensors, dice):
    """(what was changed, a function that gives the task and its tensors)."""
    trees = {"brief": json.loads(task.brief), "masking": json_format.MessageToDict(task.masking)}
    if task.proof:
        trees["proof"] = json.loads(task.proof)
    for name, tree in trees.items():
        for what, changed in _variants(tree, dice, name):
            yield what, lambda field={name: changed}: (_with(task, **field), tensors)
    for name, tensor in tensors.items():
        at, changed = dice.randrange(tensor.size), {"shortened": tensor[:-1]}
        if tensor.dtype == np.int64:
            for how, bit in (("lowest bit", 1), ("top bit", -(2**63))):
                changed[how] = tensor.copy()
                changed[how].flat[at] ^= bit
        else:
            changed["nudged"] = tensor.copy()
            changed["nudged"].flat[at] = tensor.flat[at] * (1 + 1e-5) + 1e-30
        if not np.array_equal(tensor, tensor[::-1]):
            changed["reversed"] = tensor[::-1].copy()
        for how, one in changed.items():
            yield f"tensor {name} {how}", lambda one={name: one}: (task, tensors | one)


@contextmanager
def rewinding(world, name):
    """Gives a function that puts a node back where it is now, and does so at the end."""
    db, follower = world.states[name].store._db, world.responders[name]._follower
    db.execute("PRAGMA synchronous=OFF")
    saved, runs = sqlite3.connect(":memory:"), dict(follower._runs)
    db.backup(saved)

    def rewind():
        saved.backup(db)
        follower._runs = dict(runs)

    yield rewind
    rewind()
    saved.close()
