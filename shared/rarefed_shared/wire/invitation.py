"""The one token that a new site needs: where to dial, whom to trust, and a way in."""

import base64
from typing import Self

from rarefed_shared.documents import Document
from rarefed_shared.errors import InputError

_PREFIX = "rarefed1."


class Invitation(Document):
    site: str
    addresses: tuple[str, ...]
    authority: str  # the aggregator's CA certificate, PEM
    certificate: str  # short-lived, and good for enrolment alone
    key: str

    def token(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(self.model_dump_json().encode()).decode()

    @classmethod
    def from_token(cls, token: str) -> Self:
        try:
            body = "".join(token.split()).removeprefix(_PREFIX)  # mail programs wrap long lines
            return cls.model_validate_json(base64.urlsafe_b64decode(body + "=="))
        except ValueError:
            raise InputError(
                "The invitation is damaged or incomplete. Copy the whole token that "
                f"`rarefed sites invite` printed; it starts with {_PREFIX}"
            ) from None
