"""YAML and JSON documents that people write: strict models, with errors that name the place."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import yaml
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator

from rarefed_shared.errors import InputError, TooLargeError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_NODES = 200_000  # with aliases expanded

# Causes of a syntax error that do not show in an editor, or that YAML's own words do not name.
_UNSEEN = {
    b"\n\t": " YAML is indented with spaces, not tabs.",
    "\u00a0".encode(): " The file has no-break spaces, which must be plain ones.",
    b"```": " Remove the lines with ```.",
}

_PLAIN_WORDS = {
    **dict.fromkeys(("tuple_type", "list_type"), "should be a list in brackets, such as [1, 2]"),
    **dict.fromkeys(("dict_type", "model_type"), "should be keys with values: {KEY: VALUE}"),
    "missing": "is required",
    "string_type": "should be one value, and not empty",
    "string_pattern_mismatch": "has a character that is not allowed there",
}
_PYDANTIC_PLACE = re.compile(r"\[\w+\]$|(function-\w+|lax-or-strict|json-or-python|is-instance)\[")


class Document(BaseModel):
    """An immutable model in which an unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        validate_by_name=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.keys() <= cls.model_fields.keys():
            known = [field.alias or name for name, field in cls.model_fields.items()]
            unknown = [str(key) for key in given if key not in known][:5]
            if unknown:
                raise ValueError("; ".join(_unknown_key(key, known) for key in unknown))
        return given


class Body(Document):
    """A request's body. FastAPI needs its schema when the route is declared."""

    model_config = ConfigDict(defer_build=False)


Hex = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{2}){0,128}$")]


def _unknown_key(key: str, known: list[str]) -> str:
    near = difflib.get_close_matches(key[:80], known, n=1)
    hint = f'did you mean "{near[0]}"?' if near else f"known keys: {', '.join(known)}"
    return f'unknown key "{key[:80]}" ({hint})'


class _TextLoader(yaml.CSafeLoader):
    """Leaves every scalar but null as text, so that `no`, `Y` and `01` mean what was typed."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f'the key "{key.value}" appears twice'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), None)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


class _TextDumper(yaml.SafeDumper):
    """Quotes only what `_TextLoader` would not read as text."""

    yaml_implicit_resolvers = _TextLoader.yaml_implicit_resolvers


def _check_size(content: bytes, where: str) -> None:
    """Measures the document from its events, before anything is built or an alias expanded."""
    nodes = 0
    opened: list[tuple[str | None, int]] = []
    anchors: dict[str | None, int] = {}
    for event in yaml.parse(content, _TextLoader):
        if tag := getattr(event, "tag", None):
            raise InputError(f"{where}: YAML tags such as {tag} are not accepted.")
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = nodes - before
        elif isinstance(event, yaml.ScalarEvent) and event.anchor:
            anchors[event.anchor] = 1 + len(event.value) // 16
        elif isinstance(event, yaml.AliasEvent):
            nodes += anchors.get(event.anchor, 0)
        nodes += 1
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{where} is nested more than {MAX_DEPTH} levels deep.")
        if nodes > MAX_NODES:
            raise InputError(f"{where} has over {MAX_NODES:,} items once aliases are expanded.")


def describe(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one line of `place: fault` pairs, without the offending values."""
    faults = []
    for error in errors:
        parts = (str(part) for part in error["loc"])
        place = ".".join(part[:80] for part in parts if not _PYDANTIC_PLACE.match(part))
        fault = _PLAIN_WORDS.get(error["type"]) or error["msg"].removeprefix("Value error, ")
        faults.append(f"{place}: {fault}" if place else fault)
    return "; ".join(list(dict.fromkeys(faults))[:20])


def tree_of(content: bytes, where: str) -> Any:
    """YAML or JSON as mappings, lists and text. `where` names the document in errors."""
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"{where} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    try:
        _check_size(content, where)
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hints = "".join(hint for unseen, hint in _UNSEEN.items() if unseen in content)
        raise InputError(
            f"{where}{line}: not valid YAML or JSON: {error.problem}.{hints}"
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{where} is not YAML or JSON text. Save it as UTF-8.") from None


def parse[D: BaseModel](kind: type[D], content: bytes, where: str) -> D:
    if not isinstance(tree := tree_of(content, where), dict):
        keys = ", ".join(name for name, field in kind.model_fields.items() if field.is_required())
        raise InputError(f"{where} should be a YAML or JSON mapping with the keys {keys}.")
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"{where}: {describe(error.errors())}") from None


def read(path: Path) -> bytes:
    """A document's bytes, and one more than the limit if it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def load[D: BaseModel](kind: type[D], path: Path) -> D:
    return parse(kind, read(path), str(path))


def stated(document: BaseModel) -> dict[str, Any]:
    """Without its defaults."""
    tree = document.model_dump(mode="json", exclude_defaults=True, by_alias=True)
    return {key: value for key, value in tree.items() if value != {}}


def to_yaml(document: BaseModel) -> str:
    return _dumped(stated(document), yaml.SafeDumper)


def as_yaml(content: bytes, where: str) -> str:
    """YAML or JSON, valid or not, in the layout of `to_yaml`."""
    return _dumped(tree_of(content, where), _TextDumper)


def _dumped(tree: Any, dumper: type[yaml.SafeDumper]) -> str:
    return yaml.dump(
        tree, None, dumper, sort_keys=False, default_flow_style=None, allow_unicode=True
    )
