"""Reading a task's brief. Its longest parts stay the same through a run, and are read once."""

from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from rarefed_node.verification.alarms import TamperingError
from rarefed_shared.documents import describe
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.plan.messages import Brief
from rarefed_shared.study import Study

_study = lru_cache(maxsize=8)(Study.model_validate_json)
_scaling = lru_cache(maxsize=8)(TypeAdapter[Scaling](Scaling).validate_json)


@lru_cache(maxsize=8)
def parse(content: str) -> Brief:
    try:
        tree: Any = from_json(content)
        match tree:
            case {"plan": {"study": study, "findings": {"scaling": scaling} as findings} as plan}:
                plan["study"] = _study(to_json(study))
                findings["scaling"] = scaling and _scaling(to_json(scaling))
        return Brief.model_validate(tree)
    except ValidationError as error:
        raise TamperingError(f"the task is not valid: {describe(error.errors())}") from None
    except ValueError:
        raise TamperingError("the task is not valid: its brief is not JSON.") from None
