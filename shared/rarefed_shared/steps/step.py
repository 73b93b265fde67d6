"""What every kind of step must say about itself. A default here can only refuse."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

from rarefed_shared.arrays import Tensors
from rarefed_shared.documents import Document
from rarefed_shared.errors import InputError
from rarefed_shared.model.file import Fit
from rarefed_shared.notices import Activity
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Exact
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.sensitivity import Sensitivity
from rarefed_shared.steps.site import SiteRows
from rarefed_shared.sums import Layout, Vector


class Cost(NamedTuple):
    work: float  # rows × parameters
    parameters: int  # of the largest model


class Draws(NamedTuple):
    """What a step's random draws follow from, besides the study's seed and the attempt."""

    round: int
    jobs: list[dict[str, object]]
    tensors: tuple[str, ...]  # those of the run that it starts from


class Masking(NamedTuple):
    """What a node must know of a step to hide its terms in the sum."""

    sitting_out: tuple[str, ...]  # sites that add nothing to some part, and so hide nobody there
    draws: Draws | None  # if it has any, two sums of the same draws must have the same sites
    sum: Literal["none", "plain", "pooled"]  # a pooled one gives away counts, and needs a census


class Work(NamedTuple):
    results: Mapping[str, Exact]  # by the name of their release
    own_fit: Fit | None = None  # how the finished model applies here. It stays at the site


class Step(Document, ABC):
    may_release: ClassVar[tuple[Release, ...]]  # in any run. An approval lists these

    @abstractmethod
    def activity(self) -> tuple[Activity, str]:
        """A code, and words."""

    @abstractmethod
    def releases(self, context: Context) -> dict[str, Release]:
        """Those that it makes here, with their parts of the sum."""

    @abstractmethod
    def cost(self, context: Context, rows: int) -> Cost:
        """At a site with this many training rows."""

    @abstractmethod
    def masking(self) -> Masking: ...

    @abstractmethod
    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        """The same arguments always give the same results."""

    @abstractmethod
    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        """Refuses terms that no honest sites with `rows` training rows could have sent. `largest`
        is each part's greatest magnitude."""

    def sensitivity(self, context: Context) -> Sensitivity | None:
        """Without one, no node does the step in a private run."""
        return None

    def own_work(self, context: Context, site: SiteRows, tensors: Tensors) -> Work | None:
        """In a private run: exact results, for the site alone."""
        return None

    def layout(self, context: Context) -> Layout:
        """The parts of its sum. It follows from the releases, so no part goes undeclared."""
        releases = self.releases(context).values()
        return {name: part for one in releases for name, part in one.summed.items()}


class UncheckedStep(Step):
    """Its sum may hold any values."""

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        pass


def check_rows(terms: Vector, part: str, rows: int) -> None:
    if terms.counts(part).max() > rows:
        raise InputError("an update claims more rows than were profiled")
