"""The site file: where a hospital's data is, how it differs from a study, and what may leave."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rarefed_shared import documents
from rarefed_shared.documents import Document
from rarefed_shared.study import MAX_PARAMETERS, Text, name_key
from rarefed_shared.training import MAX_ROUNDS


class Query(Document):
    url: str
    query: str


class Rule(Document):
    """How one of the study's columns is found at this site."""

    source: Text | None = Field(None, alias="from")
    scale: float = 1
    offset: float = 0
    missing: tuple[Text, ...] = ()
    values: dict[Text, Text] = {}
    absent: bool = False

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.scale:
            raise ValueError("scale cannot be 0")
        return self


class Policy(Document):
    approval: Literal["manual", "auto"] = "manual"
    min_cell: int = Field(5, ge=0)
    min_rows: int = Field(20, ge=0)
    require_masking: bool = False
    columns: tuple[Text, ...] | None = Field(None, description="Source columns a study may use.")
    max_parameters: int = Field(MAX_PARAMETERS, ge=1)
    max_rounds: int = Field(MAX_ROUNDS, ge=1)
    max_work: float = Field(1e15, gt=0, description="Rows × parameters, summed over one round.")
    max_threads: int = Field(4, ge=1)


def _path_or_query(given: object) -> object:
    return Query.model_validate(given) if isinstance(given, dict) else given


class SiteFile(Document):
    source: Annotated[Path | Query, BeforeValidator(_path_or_query)]
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    patient_id: Text | None = None
    columns: dict[Text, Rule] = {}
    policy: Policy = Policy()
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?|mps)$")

    def rules(self) -> dict[str, Rule]:
        """By `name_key` of the study's column."""
        return {name_key(name): rule for name, rule in self.columns.items()}

    def local_name(self, column: str) -> str | None:
        """The source's name for one of the study's columns, or None if it is absent."""
        rule = self.rules().get(name_key(column), NO_RULE) if self.columns else NO_RULE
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
