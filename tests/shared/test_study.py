import json

import pytest

from rarefed_shared import documents, recipes
from rarefed_shared.columns import Feature
from rarefed_shared.errors import InputError, RarefedError
from rarefed_shared.study import Study
from tests.support import cohorts

BASE = """
name: s
target: {column: y, classes: {no: [0], yes: [1]}}
features:
  x: {type: number}
"""


def parse(text):
    return documents.parse(Study, text.encode(), "study.yaml")


def test_a_study_with_many_keys_parses():
    study = parse(
        BASE
        + """  sex: {type: category, values: [female, male]}
recipe: paper-mixup
training: {rounds: 5, local_epochs: 20, learning_rate: 1e-3, threshold: {risk: 0.1}}
federation: {sites: [a, b, c], min_sites: 3, deadline_seconds: 600, masking: true}
evaluation: {local_baseline: true, subgroups: [sex]}
test_fraction: 0.2
seed: 0"""
    )
    assert (study.training.learning_rate, study.federation.masking) == (0.001, True)
    assert parse(documents.to_yaml(study)).digest() == study.digest()
    assert parse(study.model_dump_json()).digest() == study.digest()


def test_category_values_stay_as_typed():
    study = parse(BASE + "  c: {type: category, values: [no, Y, off, 01, 1.10, None, 12:30]}")
    assert study.features["c"].values == ("no", "Y", "off", "01", "1.10", "None", "12:30")
    assert study.classes == ("no", "yes")


def test_json_with_tabs_is_read():
    assert parse(json.dumps(cohorts.study().model_dump(), indent="\t")) == cohorts.study()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "recipie: default", 'unknown key "recipie" (did you mean "recipe"?)'),
        (BASE + "training: {round: 3}", 'training: unknown key "round" (did you mean "rounds"?)'),
        (
            BASE + "  x: {type: boolean}",
            'line 6: not valid YAML or JSON: the key "x" appears twice',
        ),
        (BASE + "  X: {type: boolean}", 'the feature "x" appears twice'),
        (BASE + "  Y: {type: number}", 'the target "y" cannot also be a feature'),
        (BASE + "  c: {type: category}", "lists its `values`"),
        (BASE + "  c: {type: number, range: [9, 1]}", "a range is [lowest, highest]"),
        (BASE + "training: {learning_rate: .nan}", "training.learning_rate"),
        (BASE + "training: {local_epochs: 1, local_steps: 1}", "not both"),
        (BASE + "training: {hidden: [8000, 8000]}", "the limit is 20,000,000"),
        (BASE + "training: {rounds: 100001}", "100000"),
        (BASE + "evaluation: {subgroups: [x]}", "not a category or boolean"),
        (BASE + "federation: {sites: [../a]}", "a site's name"),
        (BASE.replace("[1]", "[0.0]"), 'the value "0" appears twice'),
        (BASE + "seed: !!python/object/apply:os.getpid []", "tags"),
        (BASE.replace("  x", "\tx"), "spaces, not tabs"),
        (BASE + "recipe: paper-mixup\ntraining: {threshold: {sensitivity: 0.9}}", "calibrate"),
        ("- a", "should be a YAML or JSON mapping"),
        ("name: [", "not valid YAML or JSON"),
        ("name: " + "[" * 20 + "]" * 20, "nested more than 16"),
        ("name: " + "[" * 500_000, "nest"),
        ("name: " + "x" * (1 << 20), "limit of 1 MiB"),
        (BASE + "".join(f"  f{n}: {{type: number}}\n" for n in range(2000)), "at most 2000"),
        (BASE + f"  c: {{type: category, values: {list(range(1001))}}}", "at most 1000"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "once aliases are expanded",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_study_names_its_fault(text, message):
    with pytest.raises(RarefedError) as caught:
        parse(text)
    assert message in str(caught.value)


def test_only_stated_settings_override_the_recipe():
    study = parse(BASE + "recipe: paper-mixup\ntraining: {learning_rate: 0.001, local_steps: 7}")
    (settings,) = recipes.candidates(parse(study.model_dump_json()), 1000, 2)
    assert (settings.learning_rate, settings.steps(1000)) == (0.001, 7)
    assert (settings.imbalance, settings.hidden, settings.rounds) == ("mixup", (128, 128), 5)


def test_the_papers_epochs_are_counted_in_rows():
    (settings,) = recipes.candidates(cohorts.study(recipe="paper-no-mixup"), 1000, 2)
    assert settings.steps(240) == 20 * 240 // 24


def test_the_default_does_not_take_a_hundred_epochs_of_a_million_rows():
    for settings in recipes.candidates(cohorts.study(), 1_000_000, 1):
        assert settings.batch_size > 24
        assert settings.rounds * settings.steps(1_000_000) * settings.batch_size < 5_000_000


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("training: {hidden: 64}", "training.hidden: should be a list in brackets"),
        ("training: 5", "training: should be keys with values"),
        ('features: {"chol [mg/dL]": {type: numbr}}', "features.chol [mg/dL].type: "),
    ],
)
def test_a_mistake_is_told_in_plain_words_with_its_place(lines, message):
    known = "name: x\ntarget: {column: y, classes: {a: [0], b: [1]}}\n"
    features = "" if "features" in lines else "features: {x: {type: number}}\n"
    with pytest.raises(InputError) as caught:
        documents.parse(Study, (known + features + lines).encode(), "The study")
    assert message in str(caught.value)


PINNED = """
name: pinned
target: {column: died, classes: {alive: [0], dead: [1]}}
features: {age: {type: number, range: [18, 110]}, sex: {type: category, values: [f, m]}}
training: {rounds: 5, hidden: [8], threshold: {risk: 0.1}}
test_fraction: 0.2
"""


def test_the_digest_is_that_of_the_first_release_whatever_fields_are_added():
    released = (
        "4bbd56f3d6d331540c51c482c7f4201edb28daa1f1afe83215d36928dd8ed0b3"  # as 0.1.0 gave it
    )
    study = documents.parse(Study, PINNED.encode(), "x")
    assert study.digest() == released

    # Without a test_fraction it is cross-validated, which nobody has approved. A paper's is not.
    unstated, paper = PINNED.replace("test_fraction: 0.2", ""), "recipe: paper-mixup"
    digests = [
        documents.parse(Study, text.encode(), "x").digest()
        for text in (unstated, unstated + paper, PINNED + paper)
    ]
    assert digests[0] != released and digests[1] == digests[2]

    class LaterFeature(Feature):
        note: str | None = None

    class LaterStudy(Study):
        features: dict[str, LaterFeature]

    def later(text):
        return documents.parse(LaterStudy, text.encode(), "x").digest()

    assert later(PINNED) == later(PINNED + "goal: train") == released
    changed = (PINNED + "goal: describe", PINNED.replace("number,", "number, note: x,"))
    assert len({released, *map(later, changed), later(PINNED.replace("rounds: 5, ", ""))}) == 4
