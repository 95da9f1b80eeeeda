"""The failures that Hopline explains to its users. Each way in translates them."""

import math


class HoplineError(Exception):
    """`detail` says what to change, `code` is stable for programs, `field` names the input."""

    code = "error"

    def __init__(self, detail: str, *, field: str | None = None, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field
        self.code = code or self.code


class InvalidError(HoplineError):
    code = "invalid_field"


class UnauthorizedError(HoplineError):
    code = "unauthorized"


class ForbiddenError(HoplineError):
    code = "forbidden"


class NotFoundError(HoplineError):
    code = "not_found"


class ConflictError(HoplineError):
    code = "code_taken"


class LimitedError(HoplineError):
    code = "rate_limited"

    def __init__(self, wait: float) -> None:
        self.retry_after = math.ceil(wait)
        super().__init__(f"Too many requests. Try again in {self.retry_after} s.")


class UnavailableError(HoplineError):
    """A store is down, full or too busy. The same request may succeed later."""

    code = "unavailable"


class SetupError(HoplineError):
    """The settings or the machine do not allow a start."""

    code = "setup"


def invalid_field(field: str, reason: str, code: str | None = None) -> InvalidError:
    return InvalidError(f"{field} {reason}.", field=field, code=code)
