"""An earlier run's model is scored only as a site that made it has signed it."""

from collections.abc import Mapping

from rarefed_node.link.signing import digest, verifies
from rarefed_node.verification.alarms import TamperingError
from rarefed_shared.arrays import Tensors
from rarefed_shared.model import file, signed
from rarefed_shared.model.file import Card
from rarefed_shared.plan.plan import Plan
from rarefed_shared.wire.keys import fingerprint


def to_sign(card: Card, keys: Mapping[str, str]) -> bytes:
    return digest("card", signed.signed_content(card), fingerprint(keys))


def check_cards(plan: Plan) -> None:
    if plan.given.keys() != {one.run for one in plan.study.given.values() if one.run}:
        raise TamperingError("the models that come with the study are not those that it names.")
    for run_id, model in plan.given.items():
        content = to_sign(model.card, model.keys)
        signers = [
            verifies(model.keys.get(site, ""), bytes.fromhex(signature), content)
            for site, signature in model.signatures.items()
        ]
        is_signed = signers and all(signers) and not model.card.sites
        if not is_signed or model.card.run_id != run_id or any(model.misfits(plan.study)):
            raise TamperingError(f"the model of run {run_id} is not one that its sites signed.")


def weights(plan: Plan, sent: Tensors) -> Tensors:
    """With which a run begins."""
    cards = {signed.tensor_of(run_id): one.card for run_id, one in plan.given.items()}
    for name, card in cards.items():
        tensor = sent.get(name)
        if (
            tensor is None
            or tensor.dtype != "float32"
            or tensor.ndim != 1
            or file.digest(tensor) != card.sha256
        ):
            raise TamperingError(f"the weights {name} are not those that its sites signed.")
    return {name: sent[name] for name in cards}
