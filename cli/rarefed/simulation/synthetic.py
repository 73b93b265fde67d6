"""Synthetic cohorts whose true risks are known."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.random import Generator

from rarefed_shared import documents
from rarefed_shared.arrays import Doubles
from rarefed_shared.columns import Feature, Target
from rarefed_shared.stats.log_odds import sigmoid
from rarefed_shared.study import Study

FEATURES = {
    "age": Feature(type="number", unit="years", range=(18, 110)),
    "sex": Feature(type="category", values=("female", "male")),
    "systolic": Feature(type="number", unit="mmHg", range=(60, 260)),
    "cholesterol": Feature(type="number", unit="mg/dL", range=(80, 700)),
    "bmi": Feature(type="number", unit="kg/m2", range=(12, 70)),
    "smoker": Feature(type="boolean"),
    "diabetes": Feature(type="boolean"),
    "admission": Feature(type="category", values=("elective", "urgent", "emergency")),
}
_BLOCK_ROWS = 200_000


def _patients(rows: int, older: float, labs: int, random: Generator) -> tuple[pa.Table, Doubles]:
    """Rows as a hospital would export them, and their log-odds up to the site's intercept."""
    age = np.clip(random.normal(58 + older, 13, rows), 18, 99).round()
    male, smoker = random.random(rows) < 0.5, random.random(rows) < 0.25
    bmi = np.clip(random.normal(27, 4.5, rows), 15, 55).round(1)
    diabetes = random.random(rows) < sigmoid(-2 + (bmi - 27) / 6)
    systolic = np.clip(random.normal(130 + (age - 58) / 2, 17), 80, 240).round()
    cholesterol = np.clip(random.normal(215, 40, rows), 100, 450).round()
    untested = random.random(rows) < 0.08
    admission = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    lab = random.standard_normal((labs, rows)).round(2)
    log_odds = (
        0.055 * (age - 58)
        + 0.025 * (systolic - 130)
        + 0.008 * np.where(untested, 0, cholesterol - 215)
        + 0.4 * male
        + 0.6 * smoker
        + 0.6 * diabetes
        + 0.6 * smoker * diabetes
        + 0.01 * (bmi - 26) ** 2
        + 0.45 * admission
        + 0.4 / np.arange(1, labs + 1) @ lab
    )
    columns = {
        "age": age,
        "sex": pa.array(FEATURES["sex"].values).take(male.astype(int)),
        "systolic": systolic,
        "cholesterol": pa.array(cholesterol, mask=untested),
        "bmi": bmi,
        "smoker": smoker.astype(int),
        "diabetes": diabetes.astype(int),
        "admission": pa.array(FEATURES["admission"].values).take(admission),
    }
    return pa.table(columns | {f"lab_{n}": values for n, values in enumerate(lab, 1)}), log_odds


def _intercept(log_odds: Doubles, prevalence: float) -> float:
    shifts = np.linspace(-20, 20, 401)
    return float(np.interp(prevalence, [sigmoid(log_odds + s).mean() for s in shifts], shifts))


def generate(out: Path, sites: int, rows: int, features: int, prevalence: float, seed: int) -> None:
    """Sites differ in age and in prevalence. `true_risk` is in the files but not in the study."""
    labs = features - len(FEATURES)
    study = Study(
        name="synthetic",
        target=Target(column="outcome", classes={"no_event": ("0",), "event": ("1",)}),
        features=FEATURES | {f"lab_{n + 1}": Feature(type="number") for n in range(labs)},
    )
    out.mkdir(parents=True, exist_ok=True)
    (out / "study.yaml").write_text(documents.to_yaml(study), encoding="utf-8")
    usual = _intercept(_patients(2000, 0, labs, np.random.default_rng(seed))[1], prevalence)
    for number in range(1, sites + 1):
        random = np.random.default_rng([seed, number])
        older, intercept = random.normal(0, 3), usual + random.normal(0, 0.3)
        with (out / f"site-{number}.csv").open("wb") as file:
            file.write(",".join([*study.features, "outcome", "true_risk"]).encode() + b"\n")
            for start in range(0, rows, _BLOCK_ROWS):
                table, log_odds = _patients(min(_BLOCK_ROWS, rows - start), older, labs, random)
                risk = sigmoid(log_odds + intercept)
                outcome = (random.random(len(risk)) < risk).astype(int)
                table = table.append_column("outcome", [outcome])
                table = table.append_column("true_risk", [risk.round(6)])
                options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
                pyarrow.csv.write_csv(table, file, options)
