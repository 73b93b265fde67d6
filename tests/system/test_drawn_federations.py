import pytest

from tests.support import figures, generated


@pytest.mark.parametrize("first", [104, 110])
def test_every_published_figure_is_true_and_hides_small_cells(tmp_path, first):
    seeds = range(first, first + 6)
    published = [figures.check_drawn_federation(tmp_path / str(s), s, 40, 3000) for s in seeds]
    assert sum(map(bool, published)) >= 3


@pytest.mark.parametrize(
    ("sites", "rows", "signal", "within"), [(4, 1000, 1, 0.011), (10, 60, 0, 0.055)]
)
def test_the_cross_validated_auroc_is_that_of_fresh_rows(sites, rows, signal, within):
    """`make bench ARGS=validity` does this on enough federations to measure the coverage."""
    trials = [generated.trial(seed, sites, rows, signal) for seed in range(12)]
    assert abs(sum(area - fresh for area, _, _, fresh in trials) / 12) < within
    assert sum(low <= fresh <= high for _, low, high, fresh in trials) >= 9
