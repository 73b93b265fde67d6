"""What formulas mean, in NumPy and in ONNX, and how faulty ones are refused."""

import math
import random
import re

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from rarefed_shared import documents
from rarefed_shared.columns import Feature
from rarefed_shared.errors import InputError
from rarefed_shared.formulas import evaluation
from rarefed_shared.formulas.sheet import Sheet
from rarefed_shared.model.onnx_graph import Graph
from rarefed_shared.study import Study

NUMBER, GAP = Feature(type="number"), math.nan
COLUMNS = {
    "a": NUMBER,
    "b": NUMBER,
    "chol [mg/dL]": NUMBER,
    "ill": Feature(type="boolean"),
    "sex": Feature(type="category", values=("female", "male")),
    "code": Feature(type="category", values=("-1", "4", "2")),
    "born": Feature(type="date"),
    "seen": Feature(type="date"),
}
PATIENT = {"a": 1.3, "b": GAP, "chol [mg/dL]": 8.4, "ill": 1, "sex": 1, "code": 0}
PATIENT |= {"born": -365, "seen": 17_897}  # 1969-01-01 and 2019-01-01


def worked_out(formula, columns, kind=NUMBER):
    sheet = Sheet(COLUMNS)
    rows = {name: np.array(values, np.float32, ndmin=1) for name, values in columns.items()}
    return evaluation.values(sheet.program, {0: sheet.add(formula, kind, "it")}, rows)[0]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("-a ** 2 + 2 ** -1 * 4 - 1 - 1", -1.69),
        ("2 ** 3 ** ill / 4 / 2", 1),
        ("a >= 1.3 and a <= 1.3 and A == 1.3", 1),  # float32 holds 1.29999995
        ("`chol [mg/dL]` - 8.1 >= 0.3", 1),
        ("1 < a < 1.2", 0),
        ("−5.2 + 4 × a", 0),
        ("logistic(a - 1.3) + sqrt(abs(-4)) + log(exp(2))", 4.5),
        ("min(a, 5, 1) + max(a, 2)", 3),
        ("(sex == 'Male') + (sex in ['female']) + (sex not in ('female')) + (code == -1)", 3),
        ("(ill == 'yes') + (ill == 1) + (ill == true) + 2 * ill", 5),
        ("1 if a < 1 else 2 if a < 2 else 3", 2),
        ("days(born, seen) + (seen >= '2019-01-01') + (seen > '2019-01-01')", 18_263),
        ("years('2015-01-01', seen)", 4),
        ("b + 1", GAP),
        ("b ** 0", GAP),
        ("max(a, b)", GAP),
        ("b > 1 and a > 2", 0),
        ("b > 1 and a > 1", GAP),
        ("b > 1 or a > 1", 1),
        ("not b > 1", GAP),
        ("a if missing(b) else b", 1.3),
        ("1 if b > 0 else 1", GAP),
        ("1 / (a - 1.3)", GAP),
        ("log(-a)", GAP),
        ("exp(1000 * a)", GAP),
    ],
)
def test_meanings(formula, expected):
    assert worked_out(formula, PATIENT)[0] == pytest.approx(expected, abs=1e-12, nan_ok=True)


def test_a_formula_can_give_a_category():
    bands = Feature(type="category", values=("low", "mid", "high"))
    formula = "'low' if a < 1 else ('mid' if a < 2 else 'high')"
    np.testing.assert_equal(worked_out(formula, {"a": [0, 1, 2, GAP]}, bands), [0, 1, 2, GAP])


def drawn(dice, depth, wanted="number"):
    """A formula that is also Python, given `in_python`'s names."""

    def number():
        return drawn(dice, depth - 1)

    def truth():
        return drawn(dice, depth - 1, "truth")

    if wanted == "truth":
        forms = [
            lambda: "ill",
            lambda: f"(sex {dice.choice(['==', '!='])} 'male')",
            lambda: f"(a in [1.3, {number()}])",
            lambda: f"missing({number()})",
            lambda: f"({number()} {dice.choice(['<', '<=', '>', '>=', '==', '!='])} {number()})",
            lambda: f"({truth()} {dice.choice(['and', 'or'])} {truth()})",
            lambda: f"(not {truth()})",
        ]
        return dice.choice(forms if depth > 0 else forms[:2])()
    forms = [
        lambda: dice.choice(["a", "b", "a", "b", "0", "2", "1.3", "years(born, seen)"]),
        lambda: f"({number()} {dice.choice('+-*/')} {number()})",
        lambda: f"({number()} ** {dice.choice(['2', '0.5', '-1', '0', 'ill'])})",
        lambda: f"{dice.choice(['log', 'exp', 'sqrt', 'abs', 'logistic', '-'])}({number()})",
        lambda: f"{dice.choice(['min', 'max'])}({number()}, {number()})",
        lambda: f"({number()} if {truth()} else {number()})",
        truth,
    ]
    return dice.choice(forms if depth > 0 else forms[:1])()


def drawn_columns(rows, gaps):
    random = np.random.default_rng(0)
    columns = {name: random.choice([0, 1.3, 2, -0.01, 1000, 7.25], rows) for name in "ab"}
    columns["b"][::2] = random.normal(0, 3, rows // 2).round(3)
    columns |= {name: random.integers(0, 2, rows) for name in ("ill", "sex")}
    columns |= {name: random.integers(-9000, 20_000, rows) for name in ("born", "seen")}
    return {n: np.where(random.random(rows) < gaps, GAP, v) for n, v in columns.items()}


def test_numpy_and_onnx_agree_with_gaps():
    dice, sheet, graph = random.Random(0), Sheet(COLUMNS), Graph()
    formulas = [f"{drawn(dice, 4)} + 0 * missing(a)" for _ in range(300)]
    places = {one: sheet.add(one, NUMBER, "it") for one in formulas}
    columns = {name: one.astype(np.float32) for name, one in drawn_columns(200, 0.15).items()}
    maths = evaluation.Maths(
        graph.add,
        lambda value: graph.constant(value, np.float64),
        lambda name: graph.add("Cast", name, to=TensorProto.DOUBLE),
    )
    at = dict(evaluation.walk(sheet.program, places.values(), maths))
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N"]) for name in columns]
    outputs = [
        helper.make_tensor_value_info(at[p], TensorProto.DOUBLE, ["N"])
        for p in set(places.values())
    ]
    body = helper.make_graph(graph.nodes, "formulas", inputs, outputs, graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    theirs = session.run([at[place] for place in places.values()], columns)
    ours = evaluation.values(sheet.program, places, columns)
    for formula, values in zip(places, theirs, strict=True):
        np.testing.assert_allclose(values, ours[formula], 1e-9, 1e-12, err_msg=formula)
    assert 0.1 < np.isnan(theirs).mean() < 0.6


def test_without_gaps_it_is_what_python_gives():
    dice, columns, compared = random.Random(1), drawn_columns(10, 0), 0
    functions = {name: getattr(math, name) for name in ("log", "exp", "sqrt")}
    functions |= {"logistic": lambda x: 1 / (1 + math.exp(-x)), "missing": math.isnan}
    functions["years"] = lambda start, end: (end - start) / 365.25
    for formula in (f"{drawn(dice, 3)} + 0 * a" for _ in range(150)):
        for row, ours in enumerate(worked_out(formula, columns)):
            patient = {name: float(values[row]) for name, values in columns.items()}
            patient["sex"] = ["female", "male"][int(patient["sex"])]
            try:
                expected = float(eval(formula, functions | patient))
            except ArithmeticError, ValueError, TypeError:
                continue
            compared += 1
            assert ours == pytest.approx(expected, rel=1e-9, abs=1e-12), formula
    assert compared > 1000


def test_a_fuzzed_parser_gives_only_clear_refusals():
    dice, refused = random.Random(2), 0
    pieces = [
        *"()[],'\"`.+-*/<>=!^&%\\\n\0é٣²",
        "**",
        " if ",
        " else ",
        " in ",
        " not ",
        " and ",
        "1e999",
    ]
    pieces += [
        "__import__",
        "lambda",
        "sex",
        "born",
        "'male'",
        "'2019-02-30'",
        "min(",
        "days(",
        "true",
    ]
    kinds = [*COLUMNS.values()]
    for _ in range(4000):
        parts = re.findall(r"\w+|.", drawn(dice, 2, dice.choice(["number", "truth"])))
        for _ in range(dice.randint(1, 3)):
            place = dice.randrange(len(parts) + 1)
            parts[place : place + dice.randint(0, 2)] = dice.choices(pieces, k=dice.randint(0, 2))
        try:
            assert worked_out("".join(parts), PATIENT, dice.choice([NUMBER, *kinds])).shape == (1,)
        except ValueError as error:
            refused += 1
            assert re.fullmatch(r"it(: .+, at character \d+: .*▶.*| uses no column)", str(error))
    assert 3000 < refused < 3990


def study(text):
    head = "name: s\ntarget: {column: died, classes: {no: [0], yes: [1]}}\n"
    head += "features: {age: {type: number}, sex: {type: category, values: [f, m]}}\n"
    return documents.parse(Study, (head + text).encode(), "study.yaml")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("include: [agee > 18]", 'criterion 1: there is no such column. Did you mean "age"'),
        (
            "include: [age > 1, age = 18]",
            "criterion 2: write == to compare, at character 5: age ▶= 18",
        ),
        ("include: [age + 1]", "a condition is needed here, not a number"),
        ("include: [died == 1]", "there is no such column"),
        ("include: [sex == 'x']", "not one of the values f, m, at character 8"),
        ("include: [sex > 'f']", "a category has no order"),
        ("include: [(age > 1]", '")" should come here, at character 9'),
        ("include: [1 < 2]", "criterion 1 uses no column"),
        ("include: [age.__class__()]", "there is no such function"),
        ("columns: {d: {type: date}}\ninclude: [d > 2019-01-01]", "as '2020-01-31'"),
        ("columns: {d: {type: date}}\ninclude: [d > '01/02/2019']", "'YYYY-MM-DD'"),
        ("columns: {x: {type: number, formula: y}, y: {type: number, formula: x}}", "x → y → x"),
        ("columns: {AGE: {type: number}}", "appears twice"),
        ("goal: validate", "go together"),
        ("goal: validate\nmodel: {formula: age, column: age}", "give one of"),
        ("goal: validate\nmodel: {formula: age ^ 2}", "model: write ** for a power"),
        ("goal: validate\nmodel: {column: r}\ntest_fraction: 0.2", "scores all rows"),
        ("evaluation: {folds: 4, test_when: age > 1}", "only one of"),
        (f"include: ['{'(' * 33}age{')' * 33} > 1']", "nests at most 32"),
        (f"include: ['{'-' * 5000}age > 1']", "nests at most 32"),
        (f"include: ['{'age+' * 2000}1 > 1']", "at most 8,000 characters"),
        (
            f"include: [{' or '.join(f'age == {n}' for n in range(160))}]",
            "more than 300 conditions",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_the_cause_and_the_place(text, said):
    with pytest.raises(InputError, match=re.escape(said)):
        study(text)


def test_long_chains_of_formulas_take_no_recursion_and_do_not_multiply():
    chain = [f"x{n + 1}: {{type: number, formula: (x{n} + x{n}) / 2}}" for n in range(1500)]
    first = f"x0: {{type: number, formula: {'age+' * 1900}0}}"
    parsed = study(f"columns: {{{first}, {', '.join(chain[::-1])}}}")
    derived = evaluation.with_derived(parsed.formulas.sheet, ["x1500"], {"age": np.ones(2)})
    assert derived["x1500"].tolist() == [1900, 1900]
