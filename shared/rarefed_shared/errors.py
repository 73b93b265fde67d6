"""Every failure that a user can act on. Its message is shown as it is, with no traceback."""

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from rarefed_shared.notices import FailureCode


class RarefedError(Exception):
    """Names the fault, where it is and what to do next. Never holds a patient value."""

    status: ClassVar[int] = 500


class UnauthorizedError(RarefedError):
    status = 401


class ForbiddenError(RarefedError):
    status = 403


class RefusedError(ForbiddenError):
    """A node will not do a task."""

    def __init__(self, code: FailureCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class NotFoundError(RarefedError):
    status = 404


class ConflictError(RarefedError):
    status = 409


class TooLargeError(RarefedError):
    status = 413


class InputError(RarefedError):
    status = 422


class UnavailableError(RarefedError):
    status = 503


def error_for(status: int, message: str) -> RarefedError:
    """The error that a server meant by an HTTP status."""
    kinds = {kind.status: kind for kind in RarefedError.__subclasses__()}
    kinds |= dict.fromkeys((502, 504), UnavailableError)  # a proxy's words for the same
    return kinds.get(status, RarefedError)(message)
