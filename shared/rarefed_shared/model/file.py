"""A finished model, with all that it needs to score a raw table: `model.json` and its weights."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from rarefed_shared.arrays import Doubles, Floats
from rarefed_shared.columns import Feature
from rarefed_shared.documents import Document, describe
from rarefed_shared.errors import InputError
from rarefed_shared.formulas.sheet import Sheet
from rarefed_shared.model import inputs
from rarefed_shared.model.additive import Additive, Average
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.inputs import Columns, Scaling
from rarefed_shared.model.network import Network
from rarefed_shared.outcomes import Classes, Outcome

FORMAT = 2
_CARD, _WEIGHTS = "model.json", "weights.safetensors"


class Fit(Document):
    """How the model is applied at one site, or across the federation."""

    scaling: Scaling | None = Field(None, description="A site without one uses the federation's.")
    calibration: Calibration | None = None


def predictor_of(
    network: Network, additive: Additive | None, factors: tuple[float, float] | None
) -> Network | Average:
    return Average(network, additive, factors) if additive and factors else network


class Card(Document):
    format: Literal[1, 2] = 2
    study: str
    run_id: str
    round: int
    sha256: str
    features: dict[str, Feature]
    columns: dict[str, Feature] = Field({}, description="Others, which its formulas use.")
    classes: tuple[str, ...]
    horizon: float | None = Field(None, description="The time by which it gives the risk.")
    needs_every_feature: bool = False
    widths: tuple[int, ...]
    additive: Additive | None = None
    factors: tuple[float, float] | None = Field(None, description="Of the network, and of that.")
    federation: Fit
    sites: dict[str, Fit]

    @property
    def outcome(self) -> Outcome:
        return Classes(self.classes)

    @cached_property
    def sheet(self) -> Sheet:
        return Sheet(self.features | self.columns)

    @cached_property
    def sources(self) -> dict[str, Feature]:
        """What must be known of a patient."""
        return {name: self.sheet.columns[name] for name in self.sheet.sources(list(self.features))}

    @cached_property
    def predictor(self) -> Network | Average:
        return predictor_of(Network(self.widths), self.additive, self.factors)


def digest(weights: Floats) -> str:
    return hashlib.sha256(weights.astype("<f4", copy=False).data).hexdigest()


@dataclass(frozen=True)
class Model:
    card: Card
    weights: Floats

    def fit(self, site: str | None) -> tuple[Scaling, Calibration]:
        """The scaling and calibration for a site, or with None for the federation."""
        card = self.card
        if site is not None and site not in card.sites:
            raise InputError(f'The model has no site "{site}". Its sites: {", ".join(card.sites)}.')
        fit = card.federation if site is None else card.sites[site]
        scaling = fit.scaling or card.federation.scaling
        if scaling is None:
            raise InputError(
                "This model scales by each site's minimum and maximum, which never leave the "
                "site. Predict through the node's own API (POST /v1/predict)."
            )
        if card.federation.calibration is None and fit.calibration is None:
            raise InputError(
                "This model has no calibration, so its scores are not risks. If its run stopped "
                f"early, finish it with `rarefed runs resume {card.run_id}` and export it again. "
                "If its sites had too few patients to calibrate it together, predict at a node."
            )
        if fit.calibration is None:
            raise InputError(
                f'The calibration of "{site}" is not in this model: the site withheld it or missed '
                "the last step. Predict through its node, or leave out the site."
            )
        return scaling, fit.calibration

    def threshold(self, site: str | None) -> float | None:
        """The risk from which a row is labelled as the event. None beyond two classes."""
        return self.fit(site)[1].thresholds[1] if len(self.card.classes) == 2 else None

    def predict(
        self, columns: Columns, site: str | None = None
    ) -> tuple[Doubles, NDArray[np.intp]]:
        """From the features, derived ones included, to risks as (classes × rows) and each row's
        label as a place in `classes`."""
        scaling, calibration = self.fit(site)
        raw = self.card.predictor.raw(self.weights, inputs.encode(columns, scaling))
        risks = self.card.outcome.risks(raw, calibration)
        return risks, self.card.outcome.labels(risks, calibration)

    def _files(self) -> dict[str, bytes]:
        return {
            _WEIGHTS: safetensors.numpy.save({"weights": self.weights}),
            _CARD: self.card.model_dump_json(indent=1).encode(),
        }

    def archive(self) -> bytes:
        """The model's folder as a zip file."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in self._files().items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return buffer.getvalue()

    @classmethod
    def from_archive(cls, archive: bytes) -> Self:
        return cls._read(zipfile.Path(zipfile.ZipFile(io.BytesIO(archive))), "The model")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Opens a model's folder, the export that holds one, or a model's zip file."""
        return cls._read(zipfile.Path(path) if zipfile.is_zipfile(path) else path, str(path))

    @classmethod
    def _read(cls, folder: Path | zipfile.Path, path: str) -> Self:
        try:
            if (folder / "model" / _CARD).is_file():
                folder = folder / "model"
            content = json.loads((folder / _CARD).read_bytes())
            if content["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer Rarefed. Upgrade to read it.")
            card = Card.model_validate(content)
            _ = card.sheet  # a formula is checked now, and not at the first patient
            weights = safetensors.numpy.load((folder / _WEIGHTS).read_bytes())["weights"]
        except OSError, zipfile.BadZipFile:
            raise InputError(f"{path} is not a model: it needs {_CARD} and {_WEIGHTS}.") from None
        except ValidationError as error:
            raise InputError(f"{path}: {_CARD} is damaged: {describe(error.errors())}") from None
        except ValueError, KeyError, TypeError, safetensors.SafetensorError:
            raise InputError(f"{path}: the model's files are damaged. Export it again.") from None
        if digest(weights) != card.sha256:
            raise InputError(f"{path}: the weights do not match {_CARD}. Export it again.")
        return cls(card, weights)
