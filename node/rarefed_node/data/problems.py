"""Faults in a site's data, worded for three audiences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rarefed_shared.errors import InputError, UnavailableError
from rarefed_shared.notices import Hold, HoldCode

# "outside": may leave the site. "local": adds row numbers, names and remedies. "values":
# also quotes cells, and is only for the operator's own check.
Audience = Literal["outside", "local", "values"]

_SHOWN = 5


@dataclass(frozen=True)
class Fault:
    """`what` may leave the site, so it holds no value, count or row number."""

    what: str
    remedy: str = ""
    column: str | None = None
    rows: Sequence[int] = ()
    quoted: Sequence[str] = ()
    detail: str = ""
    patients: int | None = None  # whom the rows are of, if not one each

    def is_about_few(self, min_cell: int) -> bool:
        """Even `what` would then show that some patient has an odd value there."""
        return 0 < (self.patients or len(self.rows)) < min_cell

    def tell(self, audience: Audience) -> str:
        text = f'column "{self.column}": {self.what}' if self.column else self.what
        if audience == "outside":
            return f"{text}."
        if len(self.rows):
            shown = ", ".join(str(row) for row in self.rows[:_SHOWN])
            rest = f" and {len(self.rows) - _SHOWN:,} more" if len(self.rows) > _SHOWN else ""
            text += f" (row{'s' * (len(self.rows) > 1)} {shown}{rest})"
        if self.detail:
            text += f" ({self.detail})"
        if self.quoted and audience == "values":
            text += ", such as " + ", ".join(repr(cell[:200]) for cell in self.quoted[:_SHOWN])
        return f"{text}. {self.remedy}".strip()

    def located(self, source: str, audience: Audience) -> str:
        name = "its data" if audience == "outside" else source  # a file's name may identify
        return f"{name}{',' if self.column else ':'} {self.tell(audience)}"


class DataError(InputError):
    def __init__(self, source: str, *faults: Fault) -> None:
        self.source, self.faults = source, faults
        super().__init__(self.tell("local"))

    def tell(self, audience: Audience) -> str:
        return "\n".join(fault.located(self.source, audience) for fault in self.faults)


class NotNowError(UnavailableError):
    """A fault at the site that is likely to pass, so runs wait. Only `hold` leaves the site."""

    def __init__(self, code: HoldCode, reason: str, message: str) -> None:
        super().__init__(message)
        self.hold = Hold(code=code, message=reason)
