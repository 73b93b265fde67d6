"""A stopped run with all that it made, held in memory."""

import html
import io
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rarefed_shared import views
from rarefed_shared.errors import ConflictError
from rarefed_shared.results import Group

if TYPE_CHECKING:
    import pandas as pd

    from rarefed.prediction import RiskModel


def _frame(rows: list[dict[str, Any]], *index: str) -> pd.DataFrame:
    """Nested keys are joined with "_". A null is NaN."""
    import pandas as pd

    if not rows:
        return pd.DataFrame(columns=list(index)).set_index(list(index))
    frame = pd.json_normalize(rows, sep="_").set_index(list(index))
    return frame.astype(dict.fromkeys(frame.columns[frame.isna().all()], float))


def _with_bounds(
    name: str, value: float | None, interval: tuple[float, float] | None
) -> dict[str, Any]:
    return {name: value} | dict(zip((f"{name}_low", f"{name}_high"), interval or (), strict=False))


def _figures(group: Group) -> dict[str, Any]:
    """Each is over all of the group's rows, or is null."""
    row, metrics = {"rows": group.rows}, group.metrics
    for name in metrics.figures():
        row |= _with_bounds(name, getattr(metrics, name), metrics.intervals.get(name))
    return row


@dataclass(frozen=True)
class Result:
    """In a notebook, it shows its report. Its tables are pandas DataFrames."""

    run: views.Run = field(repr=False)
    report: str = field(repr=False)
    archive: bytes | None = field(repr=False)  # of the model's folder
    onnx: bytes | None = field(repr=False)
    notes: tuple[str, ...]  # on anything left out

    def __repr__(self) -> str:
        return f"<Result of run {self.run.id} ({self.run.name}): {self.run.state}>"

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its style leaves the notebook's alone."""
        return (
            f'<iframe sandbox title="Rarefed report" srcdoc="{html.escape(self.report)}" '
            'style="width: 100%; height: 80vh; border: 0"></iframe>'
        )

    @cached_property
    def model(self) -> RiskModel:
        from rarefed.prediction import RiskModel
        from rarefed_shared.model.file import Model

        if self.archive is None:
            raise ConflictError(
                f"Run {self.run.id} only describes its patients, so it has no model."
            )
        return RiskModel(Model.from_archive(self.archive))

    def export(self, folder: Path | str) -> list[str]:
        """Writes result.json, report.html, model/ and model.onnx. Returns its `notes`."""
        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
        if self.archive:
            with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
                archive.extractall(folder / "model")
            (folder / "model.onnx").unlink(missing_ok=True)
        if self.onnx:
            (folder / "model.onnx").write_bytes(self.onnx)
        (folder / "result.json").write_text(self.run.model_dump_json(indent=1), encoding="utf-8")
        (folder / "report.html").write_bytes(self.report.encode())
        return list(self.notes)

    @property
    def sites(self) -> pd.DataFrame:
        """Each site's counts and figures."""
        rows = []
        for name, site in self.run.sites.items():
            counts = site.model_dump(exclude={"metrics", "performance", "excluded", "class_counts"})
            by_class = {one: (site.class_counts or {}).get(one) for one in self.run.study.classes}
            figures = _figures(site.performance.model) if site.performance else {}
            rows.append({"site": name, **counts, "class": by_class} | figures | {"rows": site.rows})
        return _frame(rows, "site")

    @property
    def metrics(self) -> pd.DataFrame:
        """The pooled figures: a row for the model, and for each subgroup and other model."""
        rows = []
        for name, whole in self.run.pooled.groups() if self.run.pooled else ():
            for group in (whole, *whole.narrower):
                sites = ", ".join(group.sites or ())
                label = name if group is whole else f"{name} ({sites})"
                rows.append({"group": label, **_figures(group), "sites": sites})
        return _frame(rows, "group")

    @property
    def comparisons(self) -> pd.DataFrame:
        """Each compared model's figures, and this run's less those."""
        rows = []
        for name, one in self.run.comparisons.items():
            rows.append({"model": name, **_figures(one)})
            for key, estimate in (
                ("difference", one.difference),
                ("brier_difference", one.brier_difference),
            ):
                if estimate:
                    rows[-1] |= _with_bounds(key, estimate.value, estimate.interval) | {
                        f"{key}_p": estimate.p
                    }
        return _frame(rows, "model")

    @property
    def coefficients(self) -> pd.DataFrame:
        """A regression's. `low` and `high` are the interval of the ratio."""
        rows = [
            one.model_dump(exclude={"interval", "ratio_interval"})
            | dict(zip(("low", "high"), one.ratio_interval, strict=True))
            for one in self.run.coefficients
        ]
        return _frame(rows, "term")

    @property
    def flow(self) -> pd.DataFrame:
        steps = self.run.flow.steps if self.run.flow else ()
        return _frame([one.model_dump() for one in steps], "requirement")

    @property
    def baseline(self) -> pd.DataFrame:
        """A row for each number and each value of a category. A description adds them by class."""
        rows = [line.model_dump() | {"value": line.value or ""} for line in self.run.baseline]
        for row, more in zip(
            rows, self.run.description.columns if self.run.description else (), strict=False
        ):
            row |= more.model_dump(
                include={"quartiles", "between_sites", "by_class"}, exclude_none=True
            )
        return _frame(rows, "feature", "value")

    @property
    def importance(self) -> pd.DataFrame:
        rises = self.run.importance.items()
        return _frame([{"feature": name, "rise_in_loss": rise} for name, rise in rises], "feature")
