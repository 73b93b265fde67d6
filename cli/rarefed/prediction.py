"""An exported model, applied to a raw table or a DataFrame."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefed import spreadsheet
from rarefed_node import prediction, site_file
from rarefed_node.data import reading
from rarefed_node.data.formats import memory
from rarefed_node.data.reading import Reading
from rarefed_node.site_file import SiteFile
from rarefed_shared import extras
from rarefed_shared.arrays import Doubles, Floats
from rarefed_shared.errors import InputError
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import encode

if TYPE_CHECKING:
    import torch


class RiskModel:
    """`patients` are a pandas DataFrame, a dict of one patient's values or of columns, or a list
    of dicts. `site` picks a site's own calibration; without it, the federation's is used.

    A patient who is empty or has an implausible value gets no risk, and a warning says why.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.classes = model.card.classes
        self.features = list(model.card.sources)
        self.sites = list(model.card.sites)

    def _admit(self, patients: Any, site: str | None) -> prediction.Patients:
        table = memory.read(patients, self.features)
        admitted = prediction.admit(self._model, site, table, SiteFile(source=Path()))
        for warning in admitted.warnings():
            warnings.warn(warning, stacklevel=3)
        return admitted

    def predict_proba(self, patients: Any, site: str | None = None) -> Doubles:
        """Risks as (patients × classes), as in scikit-learn. A patient with no risk has NaN."""
        return prediction.predict(self._model, site, self._admit(patients, site))[0].T

    def predict(self, patients: Any, site: str | None = None) -> list[str | None]:
        """Each patient's label, at the calibrated threshold."""
        labels = prediction.predict(self._model, site, self._admit(patients, site))[1]
        names = (*self.classes, None)
        return [names[label] for label in labels.tolist()]

    def explain(self, patients: Any, site: str | None = None) -> pd.DataFrame:
        """A column for each feature's part, and `baseline` for the usual patient. A row adds up to
        the log-odds of that patient's risk."""
        baseline, parts = prediction.explain(self._model, site, self._admit(patients, site))
        index = patients.index if isinstance(patients, pd.DataFrame) else None
        names = ["baseline", *self._model.card.features]
        return pd.DataFrame(np.column_stack([baseline, parts]), index, names)

    def threshold(self, site: str | None = None) -> float | None:
        """The risk from which the label is the event. None beyond two classes."""
        return self._model.threshold(site)

    def inputs(self, patients: Any, site: str | None = None) -> Floats:
        """The filled and scaled (patients × inputs) matrix that `torch_module` takes."""
        admitted = self._admit(patients, site)
        matrix = encode(admitted.columns, self._model.fit(site)[0])
        matrix[~admitted.scorable] = np.nan
        return matrix

    def torch_module(self, site: str | None = None) -> torch.nn.Module:
        """From `inputs` to logits whose softmax is the calibrated risks."""
        extras.require("torch", "torch_module", "torch")
        from rarefed.torch_model import Calibrated

        return Calibrated(self._model.card.predictor, self._model.weights, self._model.fit(site)[1])

    def to_onnx(self, site: str | None = None) -> bytes:
        from rarefed_shared.model.onnx_export import to_onnx

        return to_onnx(self._model, site)

    def write_csv(
        self,
        source: Path,
        site: str | None,
        out: BinaryIO,
        keep: Sequence[str] = (),
        explain: bool = False,
    ) -> list[str]:
        """Scores a table, or a site file's source. Returns warnings about its rows."""
        self._model.fit(site)  # fails before a large table is read
        names = ["risk"] if len(self.classes) == 2 else [f"risk_{name}" for name in self.classes]
        parts = ["baseline", *(f"part_{name}" for name in self._model.card.features)] * explain
        if clash := {*names, "label", *parts}.intersection(keep):
            raise InputError(f'--keep cannot carry "{min(clash)}": the output has such a column.')
        file = site_file.load(source)
        table = reading.open_source(file, self._model.card.sources, keep)
        lookup = Reading(table, np.empty(0, np.intp))
        kept = {name: lookup.locate(name, "Correct --keep.") for name in keep}
        lookup.require_sound()
        patients = prediction.admit(self._model, site, table, file)
        risks, labels = prediction.predict(self._model, site, patients)

        columns = {
            name: spreadsheet.text_cells(*one.distinct()) for name, one in kept.items() if one
        }
        for name, values in zip(names, risks[-len(names) :].round(8), strict=True):
            columns[name] = pa.array(values, from_pandas=True).cast(pa.string())
        places = labels % (len(self.classes) + 1)
        columns["label"] = spreadsheet.text_cells([*self.classes, ""], places)
        if explain:
            explained = np.column_stack(prediction.explain(self._model, site, patients)).T.round(8)
            for name, values in zip(parts, explained, strict=True):
                columns[name] = pa.array(values, from_pandas=True).cast(pa.string())
        # An empty line stays one, so that the two files line up however they are opened.
        spreadsheet.write_csv(columns, table.rows - table.heading_rows - 1, out)
        return patients.warnings()


def load_model(path: Path | str) -> RiskModel:
    """Opens an export's folder, its `model` folder, or a model's zip file."""
    return RiskModel(Model.load(Path(path)))
