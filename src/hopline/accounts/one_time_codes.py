"""The rules for an authenticator app's codes (TOTP), for recovery codes, and for wrong guesses."""

import base64
import hmac
import re
import secrets
import unicodedata
from urllib.parse import urlsplit

import pyotp
from msgspec.structs import replace

from hopline.accounts.models import SecondFactor
from hopline.auth.models import digest_of
from hopline.core.clock import HOUR, MINUTE

STEP = 30  # seconds for which an app shows a code
RECOVERY_CODES = 10
FREE_GUESSES = 5
MAX_LOCK = HOUR

# Without the characters that are easily misread. Sixteen of them hold about 79 bits.
_RECOVERY_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"


def secret_for(browser_token: str) -> str:
    """Return the secret that is offered to the browser with this session or pending sign-in.

    So a reload shows the same QR code, and no other browser that knows the password can see it.
    """
    return base64.b32encode(hmac.digest(browser_token.encode(), b"totp", "sha256")[:20]).decode()


def setup_uri(secret: str, email: str, console_url: str) -> str:
    """Return the text of the QR code. Its name tells installations apart in the app."""
    host = (urlsplit(console_url).hostname or "").replace(":", ".")
    return pyotp.TOTP(secret).provisioning_uri(email, issuer_name=f"Hopline {host}")


def step_of(secret: str, typed: str, now: float) -> int | None:
    """Return the step that a code belongs to, if that is the present one or next to it."""
    codes, code, present = pyotp.HOTP(secret), _normalize(typed), int(now // STEP)
    steps = (present + 1, present, present - 1)
    return next((step for step in steps if codes.verify(code, counter=step)), None)


def new_recovery_codes() -> tuple[list[str], tuple[str, ...]]:
    """Return a set of recovery codes, and their hashes."""
    codes = [
        "-".join("".join(secrets.choice(_RECOVERY_ALPHABET) for _ in range(4)) for _ in range(4))
        for _ in range(RECOVERY_CODES)
    ]
    return codes, tuple(map(_recovery_digest, codes))


def spent(factor: SecondFactor, typed: str, now: float) -> SecondFactor | None:
    """Return the factor with this code used up, or None if the code is wrong or was used."""
    step = step_of(factor.secret, typed, now)
    if step is not None and step > factor.last_step:
        return replace(factor, last_step=step, failures=0)
    if (digest := _recovery_digest(typed)) in factor.recovery_digests:
        left = tuple(each for each in factor.recovery_digests if each != digest)
        return replace(factor, recovery_digests=left, failures=0)
    return None


def after_wrong_guess(factor: SecondFactor, now: float) -> SecondFactor:
    """Count a wrong code. From the fifth in a row, the wait starts at a minute and doubles."""
    failures = factor.failures + 1
    wait = 0 if failures < FREE_GUESSES else min(MINUTE << (failures - FREE_GUESSES), MAX_LOCK)
    return replace(factor, failures=failures, locked_until=now + wait if wait else 0)


def _recovery_digest(typed: str) -> str:
    return digest_of(_normalize(typed).encode()).hex()


def _normalize(typed: str) -> str:
    """Drop what people add to a code: spaces, hyphens, capitals and full-width characters."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", typed)).lower()
