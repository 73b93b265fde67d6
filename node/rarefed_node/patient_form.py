"""What a model must know of one patient, in the site's own names, codes and units."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from rarefed_node import views
from rarefed_node.data import codes
from rarefed_node.data.table import Column, loose_key
from rarefed_node.site_file import Rule, SiteFile
from rarefed_shared.columns import Feature
from rarefed_shared.model.file import Card


def _choices(feature: Feature, rule: Rule) -> Iterator[views.Choice]:
    """Each code is read as a source's cell would be, so it means what its label says."""
    spellings = (*rule.values, *feature.levels, *codes.TRUTHS)
    meanings = {None: "Not known"} | dict(enumerate(feature.levels))
    for code in (None, *rule.missing, *spellings):
        (value,) = codes.read(Column.of_objects([code]), feature, rule)
        if not np.isinf(value) and (label := meanings.pop(None if np.isnan(value) else value, "")):
            yield views.Choice(label=label, code=code)


def _of_number(feature: Feature, rule: Rule) -> str:
    is_converted = (rule.scale, rule.offset) != (1, 0)
    hints = ["in the unit of our own records" if is_converted else feature.unit]
    if feature.range:
        low, high = sorted((one - rule.offset) / rule.scale for one in feature.range)
        hints.append(" to ".join(f"{float(f'{one:.5g}'):,.12g}" for one in (low, high)))
    if rule.values:
        hints.append("with our own codes")
    return ", ".join(filter(None, hints))


def _field(local: str, feature: Feature, rule: Rule) -> views.FormField:
    if feature.levels:
        choices = list(_choices(feature, rule))
        return views.FormField(name=local, type="choice", hint="", choices=choices)
    if feature.type == "date":
        return views.FormField(name=local, type="date", hint="")
    return views.FormField(name=local, type="number", hint=_of_number(feature, rule))


def of(card: Card, site: SiteFile) -> views.PatientForm:
    names = {name: local for name in card.sources if (local := site.local_name(name))}
    uses = Counter(map(loose_key, names.values()))
    fields = {
        loose_key(local): _field(local, card.sources[name], site.rule(name))
        if uses[loose_key(local)] == 1
        else views.FormField(name=local, type="text", hint="as in our own records")
        for name, local in names.items()
    }
    return views.PatientForm(
        study=card.study,
        classes=list(card.classes),
        horizon=card.horizon,
        needs_every_feature=card.needs_every_feature,
        fields=list(fields.values()),
    )
