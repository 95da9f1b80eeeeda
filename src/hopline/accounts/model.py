from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    """On whose behalf a service acts. The operator's own keys belong to no user."""

    user_id: int | None


OPERATOR = Caller(user_id=None)
