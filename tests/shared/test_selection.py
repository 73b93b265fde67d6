import pytest

from rarefed_shared.learners.selection import standing
from rarefed_shared.results import Trial
from rarefed_shared.steps.context import Standing


def trial(candidate, rows, memory):
    settings = {"hidden": (), "learning_rate": 0.01, "weight_decay": 0, "sparsity": 0}
    return Trial(
        candidate=candidate, rounds=4, loss=0.3, slope=1, rows=rows, memory=memory, **settings
    )


@pytest.mark.parametrize(("rows", "kept"), [(1999, {0, 1, 2}), (2000, {0, 1})])
def test_a_candidate_that_memorises_goes_at_the_first_validation_of_many_rows(rows, kept):
    # A tenth of the loss is 0.03. These are charged nothing, 0.027 and 0.033.
    judged = [trial(n, rows, memory) for n, memory in enumerate((0.2, 0.54, 0.56))]
    after = standing(Standing(behind=dict.fromkeys(range(3))), judged)
    assert (after.best.candidate, set(after.behind)) == (0, kept)
