"""Reads a reply of `hashes:search`, which may be protobuf or JSON."""

import re
from collections.abc import Iterator

import msgspec

from hopline.safety.model import Threat

_THREATS: dict[int | str, Threat] = {
    **dict.fromkeys([1, "MALWARE", 4, "POTENTIALLY_HARMFUL_APPLICATION"], Threat.MALWARE),
    **dict.fromkeys([2, "SOCIAL_ENGINEERING"], Threat.PHISHING),
    **dict.fromkeys([3, "UNWANTED_SOFTWARE"], Threat.UNWANTED),
}
_FIXED_SIZES = {1: 8, 5: 4}
_VARINT, _DELIMITED = 0, 2


class _Detail(msgspec.Struct, rename="camel"):
    threat_type: int | str = 0
    attributes: list[int | str] = []


class _FullHash(msgspec.Struct, rename="camel"):
    full_hash: bytes = b""
    full_hash_details: list[_Detail] = []


class _Reply(msgspec.Struct, rename="camel"):
    full_hashes: list[_FullHash] = []
    cache_duration: str = "0s"


def read_reply(media_type: str, body: bytes) -> tuple[dict[bytes, Threat], float]:
    """The threats to enforce by full hash, and the seconds to cache. Raises `ValueError`."""
    if media_type == "application/json":
        reply = msgspec.json.decode(body, type=_Reply)
    elif "protobuf" in media_type:
        reply = _from_protobuf(body)
    else:
        raise ValueError("neither JSON nor protobuf")
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?s", reply.cache_duration):
        raise ValueError("no duration")
    # No attribute applies to a redirect: the known ones mean "only a test" and "only in frames",
    # and one that is unknown voids its detail.
    threats = {
        each.full_hash: _THREATS[detail.threat_type]
        for each in reply.full_hashes
        for detail in reversed(each.full_hash_details)
        if detail.threat_type in _THREATS and not detail.attributes
    }
    return threats, float(reply.cache_duration[:-1])


def _from_protobuf(body: bytes) -> _Reply:
    full_hashes = [
        _FullHash(b"".join(_messages(each, 1)[-1:]), list(map(_detail, _messages(each, 2))))
        for each in _messages(body, 1)
    ]
    duration = b"".join(_messages(body, 2))
    return _Reply(full_hashes, f"{_number(duration, 1)}.{_number(duration, 2):09}s")


def _detail(message: bytes) -> _Detail:
    attributes: list[int | str] = []
    for number, value in _fields(message):
        if number == 2:  # packed or not; only whether there are any matters
            attributes += [value] if isinstance(value, int) else value
    return _Detail(_number(message, 1), attributes)


def _messages(message: bytes, wanted: int) -> list[bytes]:
    return [value for n, value in _fields(message) if n == wanted and isinstance(value, bytes)]


def _number(message: bytes, wanted: int) -> int:
    numbers = [value for n, value in _fields(message) if n == wanted and isinstance(value, int)]
    return numbers[-1] if numbers else 0


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, kind = divmod(tag, 8)
        if number == 0 or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise ValueError("not protobuf")
        value, at = (_FIXED_SIZES[kind], at) if kind in _FIXED_SIZES else _varint(message, at)
        if kind == _VARINT:
            yield number, value
            continue
        if at + value > len(message):
            raise ValueError("cut short")
        if kind == _DELIMITED:
            yield number, message[at : at + value]
        at += value


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("cut short")
