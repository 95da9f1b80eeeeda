"""Deletes old audit entries, and the API keys, sessions, shares and tokens that have expired."""

from hopline.accounts.store import AccountStore
from hopline.core.clock import DAY

EXPIRED_KEY_RETENTION = DAY
EXPIRED_SHARE_RETENTION = 30 * DAY


def prune_accounts(store: AccountStore, now: float, audit_retention: int, limit: int) -> bool:
    """Delete up to `limit` old records of each kind, and return whether there may be more."""
    with store.writing() as tables:
        return limit in [
            tables.audit.prune("at", now - audit_retention, limit),
            tables.keys.prune("expires_at", now - EXPIRED_KEY_RETENTION, limit),
            tables.shares.prune("expires_at", now - EXPIRED_SHARE_RETENTION, limit),
            tables.sessions.prune("expires_at", now, limit),
            tables.invitations.prune("expires_at", now, limit),
            tables.user_tokens.prune("expires_at", now, limit),
        ]
