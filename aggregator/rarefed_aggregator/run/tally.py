"""The answers to one step: checked, and added on arrival. No site's terms are kept."""

import numpy as np
from pydantic import ValidationError

from rarefed_aggregator.run.state import Contribution, RunRecord
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared import sums
from rarefed_shared.arrays import Fixed, Tensors
from rarefed_shared.errors import InputError
from rarefed_shared.plan.messages import Brief, Report
from rarefed_shared.plan.proof import NONCE_BYTES, PLEDGE_BYTES, TAG_LIMBS
from rarefed_shared.sums import Vector

_MAX_SIGNATURE_BYTES = 80


class Tally:
    def __init__(
        self, run: RunRecord, brief: Brief, checkpoint: Tensors, sealed_sum: Fixed | None
    ) -> None:
        self._run, self._brief, self._checkpoint = run, brief, checkpoint
        self.length = sums.length(brief.layout) + TAG_LIMBS
        self.total = sealed_sum
        self._contributions = dict(run.seal.contributions) if run.seal else {}

    @property
    def contributions(self) -> dict[str, Contribution]:
        """In order of name."""
        return dict(sorted(self._contributions.items()))

    def add(self, site: str, answer: pb.Answer, tensors: Tensors) -> None:
        report, terms = self._report(site, answer.report), tensors.get(sums.TERMS)
        if terms is None or len(tensors) > 1 or terms.shape != (self.length,):
            raise InputError(
                f"its terms have the wrong shape; the step takes {self.length:,} values"
            )
        if terms.dtype != np.int64:
            fault = "not in fixed point" if np.isfinite(terms).all() else "not finite"
            raise InputError(f"its terms are {fault}")
        stamped = len(answer.stamp) == PLEDGE_BYTES + NONCE_BYTES
        if (
            not stamped
            or max(len(answer.endorsement), len(answer.card_signature)) > _MAX_SIGNATURE_BYTES
        ):
            raise InputError("its stamp or signature is malformed")
        if not self._brief.masked:
            self._brief.check(self._checkpoint, self.vector(terms), report.training_rows, 1)
        if self.total is None:
            self.total = terms.copy()
        else:
            self.total += terms
        self._contributions[site] = Contribution(
            report=report,
            stamp=answer.stamp.hex(),
            endorsement=answer.endorsement.hex(),
            card_signature=answer.card_signature.hex(),
        )

    def vector(self, tagged: Fixed) -> Vector:
        return Vector(self._brief.layout, tagged[:-TAG_LIMBS], self._contributions)

    def _report(self, site: str, content: str) -> Report:
        try:
            report = Report.model_validate_json(content)
        except ValidationError:
            raise InputError("its report is malformed or not finite") from None
        if self._run.study.privacy:
            if report != Report():
                raise InputError("its report is not empty, as that of a private run must be")
            return report
        if not report.flow:
            raise InputError("its report has no counts of rows")
        first, outputs = self._run.flows.get(site, report.flow), self._brief.plan.outcome.outputs
        rows = report.flow.training_rows
        if not self._run.scoring and (rows != first.training_rows or not rows):
            raise InputError("its training rows are not those that the run began with")
        if (excluded := report.flow.excluded) and len(excluded) != len(self._run.study.exclusions):
            raise InputError("its counts of excluded rows have the wrong shape")
        fit = report.calibration
        if fit and not len(fit.intercepts) == len(fit.thresholds) == outputs:
            raise InputError("its calibration has the wrong shape")
        return report
