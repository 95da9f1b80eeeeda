"""The failures that Hopline explains to its users. Each way in translates them."""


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


class NotFoundError(HoplineError):
    code = "not_found"


class TakenError(HoplineError):
    code = "code_taken"


class UnavailableError(HoplineError):
    """A store is down, full or too busy. The same request may succeed later."""

    code = "unavailable"


class SetupError(HoplineError):
    """The settings or the machine do not allow a start."""

    code = "setup"
