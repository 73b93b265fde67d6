"""The gate of a private run. Terms leave with noise for their declared bounds, and nothing else."""

import structlog

from rarefed_node.gate import risks
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import StoppedError
from rarefed_shared import accounting
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import RefusedError
from rarefed_shared.model.file import Fit, Model
from rarefed_shared.plan.messages import Brief
from rarefed_shared.results import Performance
from rarefed_shared.steps import exact
from rarefed_shared.steps.sensitivity import Sensitivity
from rarefed_shared.sums import Vector

log = structlog.get_logger()


def declared(brief: Brief) -> Sensitivity:
    if brief.plan.mode != "together" or not (sensitivity := brief.step.sensitivity(brief.plan)):
        raise RefusedError("policy", "the study is private, and the step declares no sensitivity.")
    return sensitivity


def exact_terms(brief: Brief, site: SiteData, tensors: Tensors) -> Vector:
    site.use_tensors(brief.tensors)
    terms = Vector(brief.layout)
    for result in brief.step.work(brief.plan, brief.attempt, site, tensors).results.values():
        assert isinstance(result, exact.Terms)
        for part, term in result.parts.items():
            terms.put(part, term, len(brief.members))
    return terms


def noisy_terms(brief: Brief, site: SiteData, tensors: Tensors) -> Vector:
    """Each call draws afresh."""
    scales, terms = declared(brief).scales(brief.plan), exact_terms(brief, site, tensors)
    for name, part in terms.parts.items():
        part.flat[:] = accounting.gaussian(scales[name])(part.ravel().tolist())
    return terms


def own_results(
    brief: Brief, site: SiteData, tensors: Tensors
) -> tuple[Model | None, Performance | None]:
    """They stay at the site. A fault in them may depend on a patient, so it changes no message."""
    site.use_tensors(brief.tensors)
    fit, own = Fit(), None
    try:
        if not (work := brief.step.own_work(brief.plan, site, tensors)):
            return None, None
        (test,), fit = work.results.values(), work.own_fit or fit
        assert isinstance(test, exact.TestRisks)
        own = risks.performance(site, test, 1, in_pool=False)
    except StoppedError:
        raise
    except Exception as error:
        log.error("could not work out the site's own figures", exc_info=error)
        fit = Fit(
            calibration=brief.plan.model(brief.run_id, tensors, {}).card.federation.calibration
        )
    return brief.plan.model(brief.run_id, tensors, {site.name: fit}), own
