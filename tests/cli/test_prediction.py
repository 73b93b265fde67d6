"""An exported model gives the same answer through every way of asking."""

import io
import json
import re

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit

from rarefed import RiskModel, load_model
from rarefed.simulation.in_process import federate
from rarefed_shared.errors import InputError
from tests.support import cohorts
from tests.support.exports import save_model
from tests.support.processes import rarefed

PATIENT = {"age": 61, "chol": 240.5, "smoker": 1, "sex": "male"}


@pytest.fixture(scope="module", params=[2, 3])
def exported(request):
    """A model with every kind of input, and rows with gaps and stray values."""
    frames = cohorts.frames()
    for rows in frames.values():
        rows["outcome"] += (request.param == 3) * (rows.age > 80)
        rows["chol"] = np.exp(rows.chol / 30)  # skewed, so that it gets a log scale
        rows.loc[::9, "sex"], rows.loc[::11, "smoker"] = None, np.nan
    target = {"column": "outcome", "classes": {f"c{n}": [n] for n in range(request.param)}}
    _, model = federate(
        cohorts.quick({"hidden": [16, 8]}, target=target),
        {n: cohorts.cohort(r) for n, r in frames.items()},
    )
    scaling = model.card.federation.scaling
    assert any(one.log_unit for one in scaling) and any(one.gap for one in scaling)
    rows = frames["west"]
    rows.loc[1, "age"], rows.loc[2, "chol"], rows.loc[3, "age"] = 111, 1e11, 0
    rows.loc[4, list(cohorts.FEATURES)] = np.nan
    return model, rows


@pytest.mark.filterwarnings("ignore:The patients")
@pytest.mark.parametrize("site", [None, "west"])
def test_onnx_torch_and_the_command_agree_with_predict(exported, tmp_path, site):
    import torch

    model, rows = exported
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path)
    expected = loaded.predict_proba(rows, site)
    assert np.flatnonzero(np.isnan(expected).any(axis=1)).tolist() == [1, 2, 4]
    shown = expected[:, 1:] if len(loaded.classes) == 2 else expected

    onnx.checker.check_model(graph := loaded.to_onnx(site), full_check=True)
    feed = {name: rows[[name]].to_numpy(np.float32) for name in ("age", "chol", "smoker")}
    feed["sex"] = rows[["sex"]].fillna("").to_numpy(object)
    (risk,) = onnxruntime.InferenceSession(graph).run(["risk"], feed)
    np.testing.assert_allclose(risk, shown, atol=1e-5)

    logits = loaded.torch_module(site)(torch.from_numpy(loaded.inputs(rows, site)))
    np.testing.assert_allclose(logits.softmax(1).detach(), expected, atol=1e-5)

    rows.to_csv(tmp_path / "rows.csv", sep=";", decimal=",")
    warnings = loaded.write_csv(tmp_path / "rows.csv", site, out := io.BytesIO())
    printed = pd.read_csv(io.BytesIO(out.getvalue()))
    np.testing.assert_allclose(printed.filter(like="risk"), shown, atol=1e-6)
    assert printed.label.fillna("").tolist() == [one or "" for one in loaded.predict(rows, site)]
    assert [re.search(r"\(row (\d+)\)", one)[1] for one in warnings] == ["5", "3", "4", "6"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda b: b[:-4] + bytes(4), "do not match"),
        ("weights.safetensors", lambda b: b[:50], "damaged"),
        ("model.json", lambda b: b[:50], "damaged"),
        ("model.json", lambda b: b.replace(b'"format": 2', b'"format": 3'), "newer Rarefed"),
    ],
)
def test_a_damaged_model_is_refused(exported, tmp_path, name, change, message):
    save_model(exported[0], tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


@pytest.fixture(scope="module")
def trained():
    return federate(cohorts.quick(), cohorts.cohorts())[1]


def test_python_takes_a_dict_a_list_of_them_or_a_frame(trained):
    model, other = RiskModel(trained), {"AGE": "45", "chol": None, "smoker": False, "sex": "Female"}
    frame = pd.DataFrame([PATIENT, {"age": 45, "smoker": 0, "sex": "female"}])
    expected = model.predict_proba(frame)
    for both in ([PATIENT, other], frame.to_dict("list"), frame.convert_dtypes()):
        np.testing.assert_array_equal(model.predict_proba(both), expected)
    for one in (PATIENT, frame.iloc[0], [PATIENT]):
        np.testing.assert_allclose(model.predict_proba(one), expected[:1], rtol=1e-6)
    assert model.predict_proba(frame[:0]).shape == (0, 2)
    for wrong, message in [
        ({"age": 61}, 'no "chol"'),
        (frame.to_dict("list") | {"age": [1]}, "one value for each patient"),
        (frame.to_numpy(), "Give a pandas DataFrame"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict_proba(wrong)


def test_the_command_gives_a_line_for_each_row_and_keeps_columns(trained, tmp_path):
    save_model(trained, tmp_path / "model")
    (table := tmp_path / "rows.csv").write_text(
        "Ward 3\nmrn,age,chol,smoker,sex,note\n007,61,240.50,1,male,=cmd()\n,,,,,\n\n"
        '008,,,,,"a, ""b""\nc"\n009,61,240.5,1,male,\n'
    )
    cohorts.backdate(table)
    done = rarefed("predict", tmp_path, table, "--keep", "mrn", "--keep", "note", "--keep", "chol")
    printed = pd.read_csv(io.StringIO(done.stdout), dtype=str, skip_blank_lines=False).fillna("")
    assert list(printed.columns) == ["mrn", "note", "chol", "risk", "label"]
    assert printed.mrn.tolist() == ["007", "", "", "008", "009"]
    assert (printed.note[0], printed.note[3], printed.chol[0]) == ("'=cmd()", 'a, "b"\nc', "240.50")
    risk = f"{RiskModel(trained).predict_proba(PATIENT)[0, 1]:.4f}"
    assert [r and f"{float(r):.4f}" for r in printed.risk] == [risk, "", "", "", risk]
    assert "no feature has a value, so there is no risk (rows 4, 6)" in done.stderr
    assert len(pd.read_csv(io.StringIO(done.stdout))) == len(pd.read_csv(table, skiprows=1))
    assert (
        "Correct --keep" in rarefed("predict", tmp_path, table, "--keep", "x", check=False).stderr
    )


@pytest.mark.parametrize(
    ("change", "message", "scored"),
    [
        ({"age": 111}, "outside 18 to 110 years", False),
        ({"chol": 99999999}, "far beyond those that the model learnt from", False),
        (dict.fromkeys(PATIENT), "no feature has a value", False),
        ({"age": 0}, "counts as not measured", True),
    ],
)
def test_one_rule_for_an_implausible_or_empty_patient(stack, tmp_path, change, message, scored):
    stack.federation(sizes={"north": 300})
    run, node = stack.finish(cohorts.quick()), stack.nodes["north"]
    model = load_model(tmp_path / f"north/state/models/{run.id}.zip")

    def by_node(patients):
        answers = node.predict(patients)
        return [one.risk or np.nan for one in answers], " ".join(answers[-1].notes)

    def by_python(patients):
        with pytest.warns(UserWarning) as caught:
            risks = model.predict_proba(patients, "north")[:, 1]
        return risks, str(caught[0].message)

    def by_command(patients):
        pd.DataFrame(patients).to_csv(tmp_path / "x.csv", index=False)
        warnings = model.write_csv(tmp_path / "x.csv", "north", out := io.BytesIO())
        return pd.read_csv(io.BytesIO(out.getvalue())).risk, warnings[0]

    usual, unmeasured = model.predict_proba([PATIENT, PATIENT | {"age": None}], "north")[:, 1]
    for ask in (by_node, by_python, by_command):
        risks, told = ask([PATIENT, PATIENT | change])
        np.testing.assert_allclose(risks, [usual, unmeasured if scored else np.nan], atol=1e-6)
        assert message in told
    for ask in (node.predict, model.predict_proba, by_command) if not scored else ():
        with pytest.raises(InputError, match=message):
            ask([PATIENT | change])


def test_the_node_the_command_and_python_give_the_same_explanation(stack, tmp_path):
    stack.federation(sizes={"north": 300})
    run, patients = stack.finish(cohorts.study()), [PATIENT, PATIENT | {"age": 111}]
    path = tmp_path / f"north/state/models/{run.id}.zip"
    with pytest.warns(UserWarning, match="outside 18 to 110"):
        parts = load_model(path).explain(patients, "north")
    told, refused = stack.nodes["north"].predict(patients, explain=True)
    assert expit(parts.loc[0].sum()) == pytest.approx(told.risk, abs=1e-6)
    by_node = {"baseline": told.explanation.baseline, **told.explanation.parts}
    assert by_node == pytest.approx(parts.loc[0].to_dict(), abs=1e-6)
    assert refused.explanation is None and parts.loc[1].isna().all()

    pd.DataFrame(patients).to_csv(table := tmp_path / "x.csv", index=False)
    cohorts.backdate(table)
    done = rarefed("predict", path, table, "--site", "north", "--explain")
    printed = pd.read_csv(io.StringIO(done.stdout)).drop(columns=["risk", "label"])
    assert list(printed) == ["baseline", *(f"part_{name}" for name in cohorts.FEATURES)]
    np.testing.assert_allclose(printed, parts, atol=1e-6)


def test_the_node_recodes_a_json_number_as_it_did_in_training(stack):
    stack.aggregator()
    rules = {"chol": {"values": {99: 200}}, "smoker": {"values": {"": "no"}}}
    node = stack.node("north", cohorts.frame(300), columns=rules)
    stack.finish(cohorts.quick())
    coded = [PATIENT | {"chol": chol, "smoker": None} for chol in (99, 99.0, "99", "99.0")]
    answers = node.predict(json.loads(json.dumps([*coded, PATIENT | {"chol": 200, "smoker": 0}])))
    assert [one.risk for one in answers] == pytest.approx([answers[-1].risk] * 5)
