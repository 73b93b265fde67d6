"""An exported model, applied to a raw table or a DataFrame."""

import csv
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rarefed.spreadsheet import as_text_cell
from rarefed_node import site_file
from rarefed_node.data import reading
from rarefed_node.data.table import Table, from_objects
from rarefed_node.site_file import SiteFile
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import encode
from rarefed_shared.model.network import Doubles, Network

if TYPE_CHECKING:
    import torch


class RiskModel:
    """`site` picks a site's own calibration; without it, the federation's is used."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.classes = model.card.classes
        self.features = list(model.card.features)
        self.sites = list(model.card.sites)

    def _read(self, frame: Any) -> reading.Reading:
        names = [str(name) for name in frame.columns]
        wanted = Table("the DataFrame", names, [], np.arange(len(frame)))
        used = sorted({place for name in self.features for place in wanted.find(name)})
        columns = [_cells(frame.iloc[:, place]) for place in used]
        table = Table(wanted.name, [names[place] for place in used], columns, wanted.lines)
        features = self._model.card.features
        return reading.interpret(table, SiteFile(source=Path()), features).require_sound()

    def predict_proba(self, frame: Any, site: str | None = None) -> Doubles:
        """A pandas DataFrame's risks, with a column for each of `classes` as in scikit-learn."""
        return self._model.predict(self._read(frame).columns, site)[0].T

    def predict(self, frame: Any, site: str | None = None) -> list[str]:
        """Each row's label, at the calibrated threshold."""
        labels = self._model.predict(self._read(frame).columns, site)[1]
        return [self.classes[label] for label in labels.tolist()]

    def inputs(self, frame: Any, site: str | None = None) -> np.typing.NDArray[np.float32]:
        """The filled and scaled matrix that `torch_module` takes."""
        return encode(self._read(frame).columns, self._model.fit(site)[0])

    def torch_module(self, site: str | None = None) -> "torch.nn.Module":
        """From `inputs` to logits whose softmax is the calibrated risks."""
        from rarefed_node.training.reference import module

        network, calibration = Network(self._model.card.widths), self._model.fit(site)[1]
        weights = self._model.weights.copy()
        matrix, bias = network.layers(weights)[-1]
        matrix *= calibration.slope
        bias[:] = calibration.slope * bias + calibration.intercepts
        return module(network, weights)

    def to_onnx(self, site: str | None = None) -> bytes:
        from rarefed_shared.model.onnx_export import to_onnx

        return to_onnx(self._model, site)

    def write_csv(self, table: Path, site: str | None, out: BinaryIO) -> list[str]:
        """Scores a table, or a site file's source. Returns warnings about its values."""
        features = self._model.card.features
        self._model.fit(site)  # fails before a large table is read
        found = reading.read(site_file.load(table), features).require_sound()
        risks, labels = self._model.predict(found.columns, site)
        names = ["risk"] if len(risks) == 2 else [f"risk_{name}" for name in self.classes]
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow([*names, "label"])
        out.write(header.getvalue().encode())
        texts = [as_text_cell(name) for name in self.classes]
        columns = [*risks[-len(names) :].round(8), pa.array(texts).take(labels)]
        quoting = "needed" if any(re.search(r'[",]', text) for text in texts) else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        pyarrow.csv.write_csv(pa.table(columns, [*names, "label"]), out, options)
        return [
            f'"{name}" is outside {reading.span(features[name])} in {count:,} rows, where it '
            "counts as missing, as it did in training."
            for name, count in found.out_of_range.items()
        ]


def _cells(series: Any) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(pa.array(series, from_pandas=True))
    except pa.ArrowException:  # a column of mixed types
        return from_objects(series.tolist())


def load_model(path: Path | str) -> RiskModel:
    """Opens an export's folder, its `model` folder, or a model's zip file."""
    return RiskModel(Model.load(Path(path)))
