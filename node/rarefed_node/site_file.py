"""The site file: where a hospital's data is, how it differs from a study, and what may leave."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from rarefed_shared import documents
from rarefed_shared.columns import Text, distinct, name_key, value_key
from rarefed_shared.documents import Document
from rarefed_shared.study import MAX_PARAMETERS
from rarefed_shared.training import MAX_ROUNDS

MAX_HEADING_ROWS = 100

Code = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]  # "" is empty
EngineName = Literal["fused", "torch"]
Take = Literal["first", "last", "lowest", "highest"]


class Query(Document):
    url: str
    query: str
    timeout_seconds: float = Field(600, gt=0, le=86_400)


class Rule(Document):
    """How one of the study's columns is found at this site."""

    source: Text | None = Field(None, alias="from")
    scale: float = 1
    offset: float = 0
    missing: tuple[Code, ...] = ()
    values: dict[Code, Text] = {}
    absent: bool = False
    dates: Literal["day-first", "month-first"] | None = None
    first_year: int | None = Field(None, ge=1850, le=2100, description="For two-digit years.")
    visit: Text | None = Field(None, description="With `one_row_per`: the rows to read it from.")
    take: Take | None = Field(None, description="With `one_row_per`: which of several values.")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.scale:
            raise ValueError("scale cannot be 0")
        meanings = {(value_key(code), value_key(one)) for code, one in self.values.items()}
        distinct((code for code, _ in meanings), "the value")
        return self

    @property
    def recodes(self) -> bool:
        return bool(self.values or self.missing)


class Policy(Document):
    approval: Literal["manual", "auto"] = "manual"
    min_cell: int = Field(5, ge=0)
    min_rows: int = Field(20, ge=0)
    require_masking: bool = True
    require_privacy: bool = False
    max_epsilon: float | None = Field(None, ge=0, description="Of all private runs together.")
    columns: tuple[Text, ...] | None = Field(None, description="Source columns a study may use.")
    min_update_patients: int = Field(10, ge=0, description="Behind the final model's updates.")
    min_steps: int = Field(8, ge=1, description="In a round.")
    min_batch_size: int = Field(8, ge=1)
    max_width: int = Field(1024, ge=0)
    max_layers: int = Field(4, ge=0)
    max_learning_rate: float = Field(0.1, gt=0)
    max_parameters: int = Field(MAX_PARAMETERS, ge=1)
    max_rounds: int = Field(MAX_ROUNDS, ge=1)
    max_work: float = Field(1e15, gt=0, description="Rows × parameters, summed over one step.")
    max_threads: int = Field(4, ge=1)


# Under these, a policy refuses no training that a study can describe.
ANY_TRAINING: dict[str, Any] = {
    "min_update_patients": 0,
    "min_steps": 1,
    "min_batch_size": 1,
    "max_width": 8192,
    "max_layers": 32,
    "max_learning_rate": 10,
}


def _path_or_query(given: object) -> object:
    return Query.model_validate(given) if isinstance(given, dict) else given


class SiteFile(Document):
    source: Annotated[Path | Query, BeforeValidator(_path_or_query)]
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    quoting: bool | None = Field(None, description="Whether quotation marks enclose cells.")
    header_row: int | None = Field(None, ge=1, le=MAX_HEADING_ROWS)
    first_row: int | None = Field(None, ge=2, le=MAX_HEADING_ROWS + 1)
    patient_id: Text | None = None
    one_row_per: Text | None = Field(None, description="Gathers the rows that share this column.")
    visit_column: Text | None = None
    columns: dict[Text, Rule] = {}
    policy: Policy = Policy()
    engine: EngineName | None = Field(None, description="Default: fused on a CPU, else torch.")
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?|mps)$")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        distinct(map(name_key, self.columns), "the column")
        if self.engine == "fused" and self.device != "cpu":
            raise ValueError("the fused engine runs only on a CPU")
        if not self.one_row_per and any(r.visit or r.take for r in self.columns.values()):
            raise ValueError("`visit` and `take` choose among the rows that `one_row_per` gathers")
        return self

    @cached_property
    def _rules(self) -> dict[str, Rule]:
        return {name_key(name): rule for name, rule in self.columns.items()}

    def rule(self, column: str) -> Rule:
        """For one of the study's columns."""
        return self._rules.get(name_key(column), NO_RULE) if self.columns else NO_RULE

    def local_name(self, column: str) -> str | None:
        """The source's name for one of the study's columns, or None if it is absent."""
        rule = self.rule(column)
        return None if rule.absent else rule.source or column


NO_RULE = Rule()


def is_site_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".json")


def load(path: Path) -> SiteFile:
    """A site file, or the default one for a bare table. Paths are relative to the file."""
    if not is_site_file(path):
        return SiteFile(source=path)
    site = documents.load(SiteFile, path)
    source = site.source
    if isinstance(source, Path):
        source = path.parent / source.expanduser()
    elif source.url.startswith(prefix := "sqlite:///"):
        url = prefix + str(path.parent / source.url.removeprefix(prefix))
        source = source.model_copy(update={"url": url})
    return site.model_copy(update={"source": source})
