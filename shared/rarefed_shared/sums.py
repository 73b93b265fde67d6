"""The vector that a site answers a step with: its named parts, and what they may hold.

One site's terms and the federation's sum have the same layout and pass the same check.
"""

import math
from collections.abc import Mapping

from rarefed_shared.errors import InputError
from rarefed_shared.model.calibration import RISK_BINS, scored_classes
from rarefed_shared.stats.moments import MAGNITUDE_BINS
from rarefed_shared.stats.selection import SLOPES
from rarefed_shared.steps import Brief, Calibrate, Evaluate, Profile, Train, Validate
from rarefed_shared.study import Study
from rarefed_shared.wire import fixed_point
from rarefed_shared.wire.fixed_point import Fixed
from rarefed_shared.wire.frames import Tensors

TERMS = "terms"  # the name of an answer's one tensor
MAX_BYTES = 1 << 30  # for one message's tensors

Parts = Mapping[str, Fixed]

# No Adam step moves a weight by more than this many learning rates:
# (1 − β1) / √((1 − β2)(1 − β1²/β2)).
_ADAM_REACH = 7.3


def groups(study: Study) -> list[tuple[str, ...]]:
    """The sets of test risks that an evaluation pools, in their order in the vector."""
    subgroups = [
        (name, level)
        for name in study.evaluation.subgroups
        for level in study.features[name].levels
    ]
    return [("model",), ("uncalibrated",), ("local",), *subgroups]


def layout(brief: Brief) -> dict[str, tuple[int, ...]]:
    """The shape of each part. A step with none has no sum."""
    study, step = brief.study, brief.step
    classes = len(study.classes)
    scored = len(scored_classes(classes))
    match step:
        case Profile():
            numbers = sum(feature.type == "number" for feature in study.features.values())
            return {
                "rows": (1,),
                "has_class": (classes,),
                "moments": (study.inputs, 3, fixed_point.LIMBS),
                "magnitudes": (numbers, MAGNITUDE_BINS),
                "signed": (numbers,),
            }
        case Train(jobs=jobs):
            weights = {job.model: (brief.network(job.settings).size,) for job in jobs}
            return {"rows": (len(jobs),), "loss": (len(jobs),), **weights}
        case Validate(candidates=candidates):
            return {"rows": (1,), "loss": (len(candidates), len(SLOPES))}
        case Calibrate():
            return {
                "gradient": (classes,),
                "hessian": (classes, classes),
                "counts": (scored, RISK_BINS),
            }
        case Evaluate(pooled=True):
            count = len(groups(study))
            return {
                "rows": (1,),
                "importance": (len(study.features),),
                "counts": (count, scored, 2, RISK_BINS),
                "flagged": (count, scored, 2),
                "merged": (count,),
            }
    return {}


def length(shapes: Mapping[str, tuple[int, ...]]) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def split(vector: Fixed, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Fixed]:
    """Views of the vector's parts."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = vector[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return parts


def check(brief: Brief, models: Tensors, parts: Parts, rows: int, sites: int) -> None:
    """Refuses terms that no honest `sites` sites with `rows` training rows could have sent."""
    room = fixed_point.headroom(len(brief.members)) * sites
    largest = {}
    for name, part in parts.items():
        low = int(part.min(initial=0))
        largest[name] = max(-low, int(part.max(initial=0)))
        if largest[name] > room:
            raise InputError("a value is too large to add up")
        if low < 0 and name in ("rows", "loss", "magnitudes", "counts", "flagged", "merged"):
            raise InputError(f'"{name}" is negative')
    if not isinstance(brief.step, Train):
        return
    for job, weight in zip(brief.step.jobs, parts["rows"].tolist(), strict=True):
        if weight > rows:
            raise InputError("an update claims more rows than were profiled")
        reach = _ADAM_REACH * job.settings.learning_rate * job.settings.steps(rows)
        start = float(max(-models[job.model].min(), models[job.model].max()))
        if largest[job.model] > (start + reach + 1e-6) * weight * fixed_point.ONE:
            raise InputError("an update is larger than this training could have made it")
