"""How a model is fitted."""

from typing import Protocol, assert_never

from rarefed_shared import recipes
from rarefed_shared.learners.network import NetworkLearner
from rarefed_shared.learners.private import PrivateLearner
from rarefed_shared.learners.regression import RegressionLearner
from rarefed_shared.plan.stage import Sizes, Stage
from rarefed_shared.steps.context import Context
from rarefed_shared.study import Study


class Learner(Protocol):
    def stages(self) -> tuple[Stage, ...]:
        """They end with `models` in the findings, and each one's weights in the tensor of its
        name. The last is started again when rounds are added."""

    def rounds(self, context: Context) -> int:
        """Those planned for the final model."""

    def sizes(self, context: Context) -> Sizes:
        """As far as the context shows them."""


def of(study: Study) -> Learner:
    match study.recipe:
        case "default" if study.privacy:
            return PrivateLearner()
        case "default":
            return NetworkLearner(searches=True, averages=recipes.averages(study))
        case "regression":
            return RegressionLearner(is_cox=study.follow_up is not None)
        case "paper-balanced-mixup" | "paper-mixup" | "paper-no-mixup":
            return NetworkLearner(searches=False)
        case _:
            assert_never(study.recipe)
