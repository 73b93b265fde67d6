"""The paper's four cohorts, from their raw files to tables with Table 1's ten features."""

import csv
import hashlib
import io
import zipfile
from pathlib import Path

import httpx

from rarefed_shared import documents
from rarefed_shared.columns import Feature, Target
from rarefed_shared.errors import InputError
from rarefed_shared.study import Study

_UCI = "https://archive.ics.uci.edu/static/public/45/heart+disease.zip"
_FRAMINGHAM = (
    "https://raw.githubusercontent.com/GauravPadawe/Framingham-Heart-Study/"
    "43cda49873de043c4f155e7cde17d6be9a196d0a/framingham.csv"
)
FILES = {
    "framingham": "framingham.csv",
    "cleveland": "cleveland.data",
    "long-beach": "long-beach-va.data",
    "switzerland": "switzerland.data",
}
_SHA256 = {
    "framingham.csv": "2c0e57dc0361b420becf1facec0a054af06c420eae0ae2faf0fdc8591fadb018",
    "cleveland.data": "9278214845d1cf45cdce6404038b232ce23dedaf801709650712f6d145d1b7b7",
    "long-beach-va.data": "16d44b28ccb139d07509ee17f22c51fcd568caea8beb607d1503e4a679133353",
    "switzerland.data": "fe1618a50ec2fc99f57ec1ca3fa93bd1fcad93b9daf92d49704476e3a3e4d0b2",
}

# Each column's name in Framingham's file, and its place (from 1) in a UCI record.
_COLUMNS = {
    "age": ("age", 3),
    "male": ("male", 4),
    "hyp": ("prevalentHyp", 11),
    "smoker": ("currentSmoker", 13),
    "cigsperday": ("cigsPerDay", 14),
    "diabetes": ("diabetes", 17),
    "chol": ("totChol", 12),
    "heartRate": ("heartRate", 33),
    "sysBP": ("sysBP", 10),
    "diaBP": ("diaBP", 37),
    "disease": ("TenYearCHD", 58),
}
_RECORD_TOKENS = 76

STUDY = Study(
    name="paper",
    target=Target(column="disease", classes={"healthy": ("0",), "disease": ("1",)}),
    features={
        name: Feature(type="boolean" if name in ("male", "hyp", "smoker", "diabetes") else "number")
        for name in list(_COLUMNS)[:-1]
    },
    test_fraction=0.2,  # for the default recipe too, so that all are judged on the same rows
)

Row = dict[str, float | None]


def _address(name: str) -> str:
    return _FRAMINGHAM if name.endswith(".csv") else _UCI


def fetch(folder: Path) -> None:
    """Downloads the raw files that are not there, and checks them all."""
    missing = [name for name in _SHA256 if not (folder / name).exists()]
    contents = {name: (folder / name).read_bytes() for name in _SHA256 if name not in missing}
    try:
        for address in dict.fromkeys(map(_address, missing)):
            content = httpx.get(address, follow_redirects=True).raise_for_status().content
            for name in (name for name in missing if _address(name) == address):
                packed = address.endswith(".zip")
                contents[name] = (
                    zipfile.ZipFile(io.BytesIO(content)).read(name) if packed else content
                )
    except httpx.HTTPError, zipfile.BadZipFile, KeyError:
        wanted = "".join(f"\n  {name}, from {_address(name)}" for name in missing)
        raise InputError(f"The download failed. Put these files in {folder}:{wanted}") from None
    for name, content in contents.items():
        if hashlib.sha256(content).hexdigest() != _SHA256[name]:
            raise InputError(
                f"{name} is not the paper's file: its SHA-256 must be {_SHA256[name]}."
            )
    for name in missing:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents[name])


def _framingham(path: Path) -> list[Row]:
    return [
        {name: None if row[own] == "NA" else float(row[own]) for name, (own, _) in _COLUMNS.items()}
        for row in csv.DictReader(path.read_text().splitlines())
    ]


def _uci(path: Path) -> list[Row]:
    tokens, rows = path.read_bytes().split(), []
    for start in range(0, len(tokens) - _RECORD_TOKENS + 1, _RECORD_TOKENS):
        record = tokens[start : start + _RECORD_TOKENS]
        if record[-1] != b"name":
            break  # Cleveland's file is corrupt after record 282
        values = {name: float(record[place - 1]) for name, (_, place) in _COLUMNS.items()}
        row: Row = {name: None if value == -9 else value for name, value in values.items()}
        rows.append(row | {"disease": float(values["disease"] > 0)})
    return rows


def _cleaned(row: Row) -> Row:
    """What the paper does not do: a measurement of 0 is a gap, and an unrecorded diabetes is no."""
    row = row | {name: row[name] or None for name in ("chol", "sysBP", "diaBP")}
    if row["smoker"] is None and row["cigsperday"] is not None:
        row["smoker"] = float(row["cigsperday"] > 0)
    return row | {"diabetes": row["diabetes"] or 0}


def write(raw: Path, folder: Path, cleaned: bool) -> dict[str, Path]:
    """Writes a table and a site file for each cohort, and the study. Returns the site files.

    Rows are numbered and split by that number, so cleaned and raw cohorts get the same splits.
    """
    folder.mkdir(parents=True, exist_ok=True)
    study = STUDY.model_copy(update={"recipe": "default" if cleaned else "paper-balanced-mixup"})
    (folder / "study.yaml").write_text(documents.to_yaml(study), "utf-8")
    for site, name in FILES.items():
        rows = (_framingham if name.endswith(".csv") else _uci)(raw / name)
        with (folder / f"{site}.csv").open("w", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["row", *_COLUMNS])
            for number, row in enumerate(map(_cleaned, rows) if cleaned else rows, 1):
                table.writerow([number, *("" if v is None else f"{v:g}" for v in row.values())])
        (folder / f"{site}.yaml").write_text(
            f"source: {site}.csv\npatient_id: row\npolicy: {{approval: auto, min_cell: 1}}\n"
        )
    return {site: folder / f"{site}.yaml" for site in FILES}
