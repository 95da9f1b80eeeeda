"""Builds and signs a message in the Standard Webhooks format."""

import base64
import hmac
from datetime import UTC, datetime

import msgspec

from hopline.webhooks.models import Delivery

SECRET_BYTES = 32


def secret_text(secret: bytes) -> str:
    """Return a secret in the form that the receivers' libraries take."""
    return "whsec_" + base64.b64encode(secret).decode()


def body_of(delivery: Delivery) -> bytes:
    """Return the JSON that a delivery posts."""
    timestamp = datetime.fromtimestamp(delivery.made_at, UTC)
    message = {"type": delivery.type, "timestamp": timestamp, "data": msgspec.Raw(delivery.data)}
    return msgspec.json.encode(message)


def signed_headers(secret: bytes, event_id: str, now: float, body: bytes) -> dict[str, str]:
    """Return the three headers by which a receiver verifies one attempt."""
    timestamp = str(int(now))
    signature = hmac.digest(secret, f"{event_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": event_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": "v1," + base64.b64encode(signature).decode(),
    }
