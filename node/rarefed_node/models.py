"""The finished models that the node has received, and prediction with its own calibration."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from rarefed_node import prediction, views
from rarefed_node.data.formats import memory
from rarefed_node.site_file import SiteFile
from rarefed_shared.errors import ConflictError, NotFoundError
from rarefed_shared.model.file import Model
from rarefed_shared.service.files import write_private


class Models:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {file.stem: file for file in folder.glob("[!.]*.zip")}
        self._open: Model | None = None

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

    def model(self, run_id: str | None) -> Model:
        file, model = self.file(run_id), self._open
        if model is None or model.card.run_id != file.stem:
            model = self._open = Model.load(file)
        return model

    def newest(self, skipped: int, limit: int) -> list[views.ReceivedModel]:
        files = sorted(
            ((file.stat().st_mtime, file) for file in self._files.values()), reverse=True
        )
        return [
            views.ReceivedModel(
                **Model.load(file).card.model_dump(include={"run_id", "study", "round", "sha256"}),
                received_at=datetime.fromtimestamp(received, UTC),
            )
            for received, file in files[skipped : skipped + limit]
        ]

    def predict(
        self, run_id: str | None, site: SiteFile, given: list[views.Patient], explain: bool
    ) -> views.Predictions:
        """Scores patients in the site's own names, codes and units. Each stands alone."""
        model = self.model(run_id)
        card, (name,) = model.card, model.card.sites
        if site.one_row_per:
            site = site.model_copy(update={"one_row_per": None})
        table = memory.read(given, list(filter(None, map(site.local_name, card.sources))))
        patients = prediction.admit(model, name, table, site)
        risks, labels = prediction.predict(model, name, patients)
        predictions = [
            views.Prediction(
                risk=row[1] if len(row) == 2 else None,
                risks=dict(zip(card.classes, row, strict=True)),
                label=card.classes[label],
                threshold=model.threshold(name),
            )
            if label >= 0
            else views.Prediction(risk=None, risks={}, label=None)
            for row, label in zip(risks.T.tolist(), labels.tolist(), strict=True)
        ]
        if explain:
            baselines, parts = (one.tolist() for one in prediction.explain(model, name, patients))
            for one, baseline, own in zip(predictions, baselines, parts, strict=True):
                if one.label is not None:
                    by_feature = dict(zip(card.features, own, strict=True))
                    one.explanation = views.Explanation(baseline=baseline, parts=by_feature)
        for note in patients.notes:
            text = replace(note.fault, rows=()).tell("local")
            for place in note.places.tolist():
                predictions[place].notes.append(text)
        return views.Predictions(run_id=card.run_id, predictions=predictions)
