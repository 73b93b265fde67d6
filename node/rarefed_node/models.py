"""The finished models that the node has received, and prediction with its own calibration."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from rarefed_node import views
from rarefed_node.data import codes, numbers
from rarefed_node.data.reading import span, unreadable
from rarefed_node.data.table import loose_key
from rarefed_node.site_file import NO_RULE, SiteFile
from rarefed_shared.errors import ConflictError, InputError, NotFoundError
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import Values
from rarefed_shared.service.files import write_private
from rarefed_shared.study import name_key


class Models:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {file.stem: file for file in folder.glob("[!.]*.zip")}
        self._open: tuple[str, Predictor] | None = None

    def keep(self, model: Model) -> None:
        file = self._folder / f"{model.card.run_id}.zip"
        write_private(file, model.archive())
        self._files, self._open = self._files | {file.stem: file}, None

    def file(self, run_id: str | None) -> Path:
        if run_id is None and len(self._files) > 1:
            raise ConflictError("The node has several models. Name one with `run_id`.")
        if file := self._files.get(run_id or next(iter(self._files), "")):
            return file
        raise NotFoundError("The node has no such model. `rarefed node models` lists those it has.")

    def listed(self) -> list[views.ReceivedModel]:
        found = [
            views.ReceivedModel(
                **Model.load(file).card.model_dump(include={"run_id", "study", "round", "sha256"}),
                received_at=datetime.fromtimestamp(file.stat().st_mtime, UTC),
            )
            for file in self._files.values()
        ]
        return sorted(found, key=lambda one: one.received_at, reverse=True)

    def predictor(self, run_id: str | None, site: SiteFile) -> "Predictor":
        file, cached = self.file(run_id), self._open
        if cached is None or cached[0] != file.stem or cached[1].site is not site:
            cached = self._open = file.stem, Predictor(Model.load(file), site)
        return cached[1]


class Predictor:
    """Scores patients given as JSON, under the same site-file rules as the training rows.

    A table's stray value is a gap. Here it is refused: the caller can correct it or send null.
    """

    def __init__(self, model: Model, site: SiteFile) -> None:
        self.model, self.site = model, site
        features, rules = model.card.features, site.rules()
        self._local = {name: site.local_name(name) for name in features}
        self._rules = {name: rules.get(name_key(name), NO_RULE) for name in features}
        widest = (-numbers.LARGEST, numbers.LARGEST)
        self._limits = {n: numbers.compact(f.range or widest).tolist() for n, f in features.items()}
        self._known = {n: codes.vocabulary(f, self._rules[n]) for n, f in features.items()}

    def _cell(self, name: str, patient: views.Patient, place: int) -> float | bool | str | None:
        local = self._local[name]
        if local is None or local in patient:
            return patient[local] if local else None
        for key, value in patient.items():
            if loose_key(key) == loose_key(local):
                return value
        raise InputError(f'Patient {place + 1} has no "{local}". Send null if it is not known.')

    def _column(self, name: str, patients: list[views.Patient]) -> Values:
        feature, known, rule = self.model.card.features[name], self._known[name], self._rules[name]
        cells = [self._cell(name, patient, place) for place, patient in enumerate(patients)]
        if feature.type == "number":
            values = numbers.convert(
                numbers.compact([numbers.of_cell(c, rule) for c in cells]), rule
            )
        else:
            texts = ["" if cell is None else str(cell) for cell in cells]
            values = np.array([codes.code_of(text, known) for text in texts], np.float64)
        low, high = self._limits[name]
        for place, value in enumerate(values.tolist()):
            if value < low or value > high:
                stray = feature.range and np.isfinite(value)
                what = f"it is outside {span(feature)}" if stray else unreadable(name, feature)[0]
                raise InputError(f'Patient {place + 1}, "{self._local[name]}": {what}.')
        return values

    def predict(self, patients: list[views.Patient]) -> views.Predictions:
        card = self.model.card
        columns = {name: self._column(name, patients) for name in card.features}
        risks, labels = self.model.predict(columns, next(iter(card.sites)))
        predictions = [
            views.Prediction(
                risk=row[1] if len(row) == 2 else None,
                risks=dict(zip(card.classes, row, strict=True)),
                label=card.classes[label],
            )
            for row, label in zip(risks.T.tolist(), labels.tolist(), strict=True)
        ]
        return views.Predictions(run_id=card.run_id, predictions=predictions)
