"""Makes and finds one-time tokens, of which only a hash is stored."""

import secrets

from hopline.accounts.models import Purpose, User, UserToken
from hopline.accounts.store import AccountTables
from hopline.auth.models import Caller, digest_of
from hopline.core.records import NEW

MAX_TOKENS_OF_A_USER = 10  # for each purpose; a further one ends the oldest


def new_token() -> tuple[str, bytes]:
    """Return a random token and its hash."""
    token = secrets.token_urlsafe(32)
    return token, digest_of(token.encode())


def issue_token(
    tables: AccountTables, maker: Caller, user: User, purpose: Purpose, expires_at: float
) -> str:
    """Store a new token for the user, and return it."""
    earlier = tables.user_tokens.all(user_id=user.id, purpose=purpose)
    for oldest in earlier[: 1 - MAX_TOKENS_OF_A_USER]:
        tables.user_tokens.delete(id=oldest.id)
    token, digest = new_token()
    key_id = maker.key.id if maker.key else None
    tables.user_tokens.add(
        UserToken(NEW, user.id, purpose, digest, maker.user_id, key_id, expires_at)
    )
    return token


def find_token(
    tables: AccountTables, token: str, purpose: Purpose, now: float
) -> tuple[UserToken, User] | None:
    """Return a token's record and its user, unless it is unknown, spent or expired."""
    record = tables.user_tokens.first(digest=digest_of(token.encode()), purpose=purpose)
    if record is None or now >= record.expires_at:
        return None
    user = tables.users.first(id=record.user_id, enabled=True)
    return (record, user) if user else None
