"""An earlier run's model, as its sites signed it, for a later study to score."""

from collections.abc import Iterator

from pydantic import Field

from rarefed_shared.documents import Document, Hex
from rarefed_shared.model.file import Card
from rarefed_shared.study import SiteName, Study

LASTING = "lasting: "  # begins the name of a tensor that later stages keep


def tensor_of(run_id: str) -> str:
    return f"{LASTING}of run {run_id}"


def signed_content(card: Card) -> str:
    """Without defaults, so that a later field does not void a signature."""
    return card.model_dump_json(exclude={"sites", "format"}, exclude_defaults=True)


class SignedModel(Document):
    card: Card
    keys: dict[SiteName, str] = Field(description="Of the sites that made it.")
    signatures: dict[SiteName, Hex] = Field(description="Of a few of them.")

    def misfits(self, study: Study) -> Iterator[str]:
        """Why the study's columns or classes are not those that the model takes."""
        card, declared = self.card, study.declared
        is_reordered = study.classes != card.classes and set(study.classes) == set(card.classes)
        if len(study.classes) != len(card.classes) or is_reordered:
            yield f"its classes are {', '.join(card.classes)}, in that order"
        if card.horizon != (study.horizon):
            yield (
                f"it gives the risk by a horizon of {card.horizon:g}"
                if card.horizon
                else "it has no horizon"
            )
        for name, theirs in card.sheet.columns.items():
            ours = declared.get(name)
            same = (
                "type",
                "values",
                "formula",
                *["unit"] * bool(ours and ours.unit and theirs.unit),
            )
            if not ours or any(getattr(ours, key) != getattr(theirs, key) for key in same):
                yield f'it takes "{name}" as {theirs.model_dump_json(exclude_defaults=True)}'
