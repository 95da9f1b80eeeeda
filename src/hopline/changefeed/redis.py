"""The wake-up broadcast and the relay of questions, on Redis or Valkey."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from redis.client import PubSub

from hopline.changefeed.models import Change, Question
from hopline.core.errors import UnavailableError
from hopline.core.service_urls import ServiceUrl
from hopline.storage.redis import Client, RedisServer

PING_AFTER = 2.0  # seconds of silence on a subscription
BROADCAST_TIMEOUT = 2.0  # seconds
MAX_QUESTIONS = 4096  # The oldest are dropped beyond this.
MESSAGE_LIFETIME = 2  # seconds

_QUESTION = msgspec.msgpack.Decoder(Question)
_ANSWER = msgspec.msgpack.Decoder(list[Change])
# The first arguments give, for each key, the place of its answer among the arguments.
_SEND_ANSWERS = f"""
for index, key in ipairs(KEYS) do
  redis.call('RPUSH', key, ARGV[tonumber(ARGV[index])])
  redis.call('EXPIRE', key, {MESSAGE_LIFETIME})
end
"""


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


class RedisRelay:
    """A `Relay` with one list of questions, and a short-lived list for each answer.

    The keys start with `hopline:{feed:INSTALLATION}`, so a cluster keeps them in one slot.
    """

    def __init__(self, url: ServiceUrl, installation: str) -> None:
        self._server = RedisServer(url, BROADCAST_TIMEOUT)
        self._prefix = f"hopline:{{feed:{installation[:8]}}}:"
        self._questions = self._prefix + "questions"

    def ask(self, question: Question, seconds: float) -> list[Change]:
        with self._server.connected() as client:
            pipeline = client.pipeline(transaction=False)
            pipeline.rpush(self._questions, msgspec.msgpack.encode(question))
            pipeline.ltrim(self._questions, -MAX_QUESTIONS, -1)
            pipeline.expire(self._questions, MESSAGE_LIFETIME)
            pipeline.blpop([self._prefix + question.token], seconds)
            answer = pipeline.execute()[-1]
        if answer is None:
            raise self._server.unavailable("no worker answered")
        try:
            return _ANSWER.decode(answer[1])
        except msgspec.DecodeError:
            raise self._server.unavailable("an answer could not be read") from None

    def take_questions(self, seconds: float) -> list[Question]:
        with self._server.connected() as client:
            pipeline = client.pipeline(transaction=False)
            pipeline.blpop([self._questions], seconds)
            pipeline.lpop(self._questions, MAX_QUESTIONS)
            first, others = pipeline.execute()
        questions = []
        for message in [*(first or ())[1:], *(others or ())]:
            with suppress(msgspec.DecodeError):
                questions.append(_QUESTION.decode(message))
        return questions

    def answer(
        self, questions: Sequence[Question], changes: Mapping[int, Sequence[Change]]
    ) -> None:
        places = {position: place for place, position in enumerate(changes, len(questions) + 1)}
        keys = [self._prefix + question.token for question in questions]
        chosen = [places[question.position] for question in questions]
        answers = map(msgspec.msgpack.encode, changes.values())
        with self._server.connected() as client:
            client.eval(_SEND_ANSWERS, len(keys), *keys, *chosen, *answers)

    def close(self) -> None:
        self._server.close()
