"""The wake-up broadcast, on Redis or Valkey."""

import threading
import time

from redis.client import PubSub

from hopline.core.errors import UnavailableError
from hopline.core.service_urls import ServiceUrl
from hopline.storage.redis import Client, RedisServer

PING_AFTER = 2.0  # seconds of silence on a subscription
BROADCAST_TIMEOUT = 2.0  # seconds


class RedisBroadcast:
    """A `Broadcast` that publishes empty messages on the channel `hopline:changes:INSTALLATION`."""

    def __init__(self, url: ServiceUrl, installation: str) -> None:
        self._server = RedisServer(url, BROADCAST_TIMEOUT)
        self._channel = f"hopline:changes:{installation[:8]}"
        self._lock = threading.Lock()
        self._subscription: PubSub | None = None
        self._heard_at = 0.0
        self._pinged_at: float | None = None

    def announce(self) -> None:
        with self._server.connected() as client:
            client.publish(self._channel, b"")

    def listen(self, seconds: float) -> bool:
        with self._lock:
            try:
                with self._server.connected() as client:
                    return self._receive(client, seconds)
            except UnavailableError:
                # On a cluster a subscription stays with its node, even a dead one.
                self._disconnect()
                raise

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _receive(self, client: Client, seconds: float) -> bool:
        if self._subscription is None:
            self._subscription = client.pubsub()
            self._subscription.subscribe(self._channel)
            self._heard_at, self._pinged_at = time.monotonic(), None
        was_woken = False
        while message := self._subscription.get_message(timeout=0 if was_woken else seconds):
            was_woken = was_woken or message["type"] == "message"
            self._heard_at, self._pinged_at = time.monotonic(), None
        self._check_silence(self._subscription)
        return was_woken

    def _check_silence(self, subscription: PubSub) -> None:
        """Ping a silent server. One that is frozen or cut off never closes the connection."""
        now = time.monotonic()
        if self._pinged_at is None and now > self._heard_at + PING_AFTER:
            subscription.ping()
            self._pinged_at = now
        elif self._pinged_at is not None and now > self._pinged_at + BROADCAST_TIMEOUT:
            raise self._server.unavailable("the subscription does not answer a ping")

    def _disconnect(self) -> None:
        if self._subscription is not None:
            self._subscription.close()
        self._subscription = None
        self._server.close()
