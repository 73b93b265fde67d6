"""A regression's risk as a formula that a study, or a paper, can take as it is."""

import re

from rarefed_shared.columns import Feature
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import Input
from rarefed_shared.model.network import Network

_WORDS = ("and", "or", "not", "in", "if", "else")


def _term(one: Input, feature: Feature) -> str:
    is_plain = re.fullmatch(r"[^\W\d]\w*", one.feature) and one.feature.lower() not in _WORDS
    name = one.feature if is_plain else f"`{one.feature}`"
    if one.level is None:
        return name
    quote = '"' if "'" in feature.values[one.level] else "'"
    return f"({name} == {quote}{feature.values[one.level]}{quote})"


def of(model: Model) -> str | None:
    """With the federation's calibration. Beyond two classes, it is a line for each of the others:
    its log-odds against the first."""
    card, fit = model.card, model.card.federation
    if not (fit.scaling and fit.calibration):
        return None
    ((matrix, bias),) = Network(card.widths).layers(model.weights)
    constants, lines = fit.calibration.apply(bias[:, None].astype(float))[:, 0], []
    for place in range(1, len(card.classes)):
        scaled = fit.calibration.slope * (matrix[:, place] - matrix[:, 0]).astype(float)
        terms = [(b / one.spread, one) for b, one in zip(scaled, fit.scaling, strict=True)]
        constant = constants[place] - constants[0] - sum(b * one.offset for b, one in terms)
        parts = (
            f" {'+-'[int(b < 0)]} {abs(b):.7g} * {_term(one, card.features[one.feature])}"
            for b, one in terms
        )
        lines.append(f"{constant:.7g}{''.join(parts)}")
    if len(lines) == 1:
        return f"logistic({lines[0]})"
    named = zip(card.classes[1:], lines, strict=True)
    return "\n".join(f"log({name} / {card.classes[0]}) = {line}" for name, line in named)
