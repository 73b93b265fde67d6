"""Faults in a site's data, told at three distances from the patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rarefed_shared.errors import InputError, UnavailableError

# "outside": may leave the site. "local": adds counts and line numbers. "values": also quotes
# cells, and is only for the operator's own `node check`.
Audience = Literal["outside", "local", "values"]

_SHOWN = 5


@dataclass(frozen=True)
class Fault:
    what: str
    remedy: str = ""
    column: str | None = None
    lines: Sequence[int] = ()
    quoted: Sequence[str] = ()
    near: Sequence[str] = ()  # the source's column names that resemble a missing one

    def tell(self, audience: Audience) -> str:
        text = f'column "{self.column}": {self.what}' if self.column else self.what
        if len(self.lines) and audience != "outside":
            shown = ", ".join(str(line) for line in self.lines[:_SHOWN])
            rest = f" and {len(self.lines) - _SHOWN:,} more" if len(self.lines) > _SHOWN else ""
            text += f" (row{'s' * (len(self.lines) > 1)} {shown}{rest})"
        if self.near and audience != "outside":
            text += f" (the nearest: {', '.join(name[:80] for name in self.near)})"
        if self.quoted and audience == "values":
            text += ", such as " + ", ".join(repr(cell[:200]) for cell in self.quoted[:_SHOWN])
        return f"{text}. {self.remedy}".strip()


class DataError(InputError):
    def __init__(self, source: str, *faults: Fault) -> None:
        self.source, self.faults = source, faults
        super().__init__(self.tell("local"))

    def tell(self, audience: Audience) -> str:
        name = "its data" if audience == "outside" else self.source  # a file's name may identify
        return "\n".join(
            f"{name}{',' if fault.column else ':'} {fault.tell(audience)}" for fault in self.faults
        )


class NotNowError(UnavailableError):
    """A fault at the site that is likely to pass, so runs wait. Only `reason` leaves the site."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
