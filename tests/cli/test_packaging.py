import re
import tomllib

from rarefed.simulation.synthetic import generate
from rarefed_node import site_file
from rarefed_shared import documents
from rarefed_shared.study import Study
from tests.support.real_data import EXAMPLES, ROOT


def names(lines):
    return {
        match[0].lower().replace("_", "-")
        for line in lines
        if (match := re.match(r"\w[\w-]*", line))
    }


def test_every_dependency_is_pinned_and_in_an_image():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = names(project["dependencies"])
    pinned = names((ROOT / "constraints.txt").read_text().splitlines())
    assert needed | names(project["optional-dependencies"]["dev"]) <= pinned
    lists = (ROOT / "deploy/requirements").iterdir()
    in_images = names(line for path in lists for line in path.read_text().splitlines())
    extras = project["optional-dependencies"]
    drivers = names(
        line for name in extras.keys() - {"dev", "bench", "paper", "torch"} for line in extras[name]
    )
    assert in_images == needed | drivers


def test_the_examples_are_valid_and_the_synthetic_study_is_the_generated_one(tmp_path):
    generate(tmp_path, sites=1, rows=5, features=10, prevalence=0.1, seed=0)
    assert documents.load(Study, EXAMPLES / "synthetic.yaml") == documents.load(
        Study, tmp_path / "study.yaml"
    )
    mapped = site_file.load(EXAMPLES / "site.yaml").columns
    assert mapped.keys() <= documents.load(Study, EXAMPLES / "heart-disease.yaml").features.keys()
