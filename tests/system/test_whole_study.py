"""The tutorial's commands as written, and a study from a notebook."""

import gzip
import json
import re
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import roc_auc_score

import rarefed
from tests.support import real_data, studies
from tests.support.processes import run_script
from tests.support.real_data import ROOT


def test_the_tutorial_works_as_written(tmp_path):
    packed = (real_data.folder("ist") / "ist.csv.gz").read_bytes()
    (tmp_path / "ist.csv").write_bytes(gzip.decompress(packed))
    text = (ROOT / "docs/tutorial.md").read_text()
    printed = run_script("".join(re.findall(r"```sh\n(.*?)```", text, re.S)), tmp_path)

    # The words that it quotes. Another processor may give slightly other numbers.
    for line in "".join(re.findall(r"```text\n(.*?)```", text, re.S)).splitlines():
        words = re.split(r"[+-]?\d[\d,.]*\d", line)
        found = re.findall(r"([+-]?\d[\d,.]*\d)".join(map(re.escape, words)), printed)
        assert found, line
    results = {
        n: json.loads((tmp_path / n / "result.json").read_text())
        for n in ("feasibility", "stroke", "nordic")
    }
    rows = pd.read_csv(tmp_path / "ist.csv", low_memory=False).query("AGE >= 40 and RDELAY <= 36")
    own = rows[rows.COUNTRY.isin(["UK", "ITAL", "POLA"])]
    assert results["feasibility"]["description"]["class_counts"] == {
        "alive": (own.ID14 == 0).sum(),
        "dead": own.ID14.sum(),
    }
    areas = [len(one) * roc_auc_score(one.ID14, one.EXPD14) for _, one in own.groupby("COUNTRY")]
    trial = results["stroke"]["comparisons"]["trial"]
    assert trial["metrics"]["auroc"] == pytest.approx(sum(areas) / len(own), abs=1e-6)

    abroad = rows[rows.COUNTRY.isin(["NORW", "SWED"])]
    risks = rarefed.load_model(tmp_path / "stroke").predict_proba(abroad)[:, 1]
    ratio = results["nordic"]["pooled"]["model"]["metrics"]["observed_expected"]
    assert ratio == pytest.approx(abroad.ID14.sum() / risks.sum()) and ratio < 0.9
    updated = rarefed.load_model(tmp_path / "nordic").predict_proba(abroad)[:, 1]
    assert updated.sum() == pytest.approx(abroad.ID14.sum(), abs=0.05)
    assert "Decision curve" in (tmp_path / "comparison.html").read_text()


def test_a_study_from_a_notebook_leaves_nothing_running(tmp_path):
    frame = studies.together(studies.frames() | {"tiny": studies.frame(3, 9)})
    frame["sex"] = frame.sex.astype("category")
    study = rarefed.draft(frame, target="outcome", site_column="site")
    assert list(study["features"]) == ["age", "chol", "smoker", "sex", "weight", "height", "score"]
    assert "# mrn: left out, likely an identifier" in repr(study)
    study |= {"columns": {"seen": {"type": "date"}}, "include": ["seen >= '2019-06-01'"]}
    del study["features"]["score"]
    study["evaluation"] = {"compare": {"<b>old</b>": {"column": "score"}}}
    threads, children = threading.active_count(), psutil.Process().children(recursive=True)

    result = rarefed.simulate(study, frame, site_column="site", policy="default")
    with pytest.raises(rarefed.RarefedError, match="most values are below the study's range"):
        features = {"age": {"type": "number", "range": [200, 300]}}
        rarefed.simulate(study | {"features": features}, frame, site_column="site")
    assert (threading.active_count(), psutil.Process().children(recursive=True)) == (
        threads,
        children,
    )

    rows = frame.query("seen >= '2019-06-01' and site != 'tiny'")
    assert result.sites.rows.to_dict() == rows.site.value_counts().to_dict()
    assert result.flow.remaining.iloc[-1] == len(rows) and list(result.run.left_out) == ["tiny"]
    assert result.metrics.auroc["model"] == result.run.within_site_auroc
    assert result.baseline["mean"]["age", ""] == pytest.approx(rows.age.mean())
    assert result.comparisons.difference_low.iloc[0] < result.comparisons.difference.iloc[0]
    assert result.importance.rise_in_loss.idxmax() == "age"
    assert "TRIPOD+AI" in result._repr_html_() and "<b>" not in result.report
    result.export(tmp_path)
    np.testing.assert_equal(
        rarefed.load_model(tmp_path).predict_proba(rows), result.model.predict_proba(rows)
    )
