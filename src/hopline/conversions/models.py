"""The types for a conversion, and the rules for its fields."""

import functools
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

from babel.numbers import list_currencies
from pydantic import Field
from typing_extensions import TypedDict

from hopline.core.errors import invalid_field
from hopline.core.records import NEW, Record
from hopline.core.text import check_line
from hopline.domains.models import DomainRegistry
from hopline.links.models import Link

MAX_NAME_LENGTH = 200
MAX_EXTERNAL_ID_LENGTH = 200
# The click stores add amounts up in decimals that are exact within these limits.
MAX_WHOLE_DIGITS = 18
MAX_DECIMALS = 8

_AMOUNT = re.compile(rf"[0-9]{{1,{MAX_WHOLE_DIGITS}}}(?:\.[0-9]{{1,{MAX_DECIMALS}}})?")
_EPOCH = datetime.fromtimestamp(0, UTC)


class Conversion(Record, frozen=True):
    """An order, a sign-up or another result of one click. It never changes."""

    link_id: int
    click_microsecond: int
    name: str
    external_id: str
    amount: str | None
    currency: str | None
    created_at: float


@dataclass(frozen=True)
class ConversionRequest:
    """A conversion as a caller reported it, before any validation."""

    click_id: str
    name: str
    external_id: str
    amount: str | None = None
    currency: str | None = None


class ConversionView(TypedDict):
    """A conversion, as the API returns it and as webhooks send it."""

    id: str
    link_id: str
    code: str
    domain: str
    name: str
    external_id: str
    amount: Annotated[str | None, Field(description="A decimal number.")]
    currency: str | None
    clicked_at: datetime
    created_at: datetime


def view(conversion: Conversion, link: Link, registry: DomainRegistry) -> ConversionView:
    """Return a conversion of this link in the form that programs get."""
    return {
        "id": str(conversion.id),
        "link_id": str(link.id),
        "code": link.code,
        "domain": registry.host_of(link.domain_id),
        "name": conversion.name,
        "external_id": conversion.external_id,
        "amount": conversion.amount,
        "currency": conversion.currency,
        "clicked_at": _EPOCH + timedelta(microseconds=conversion.click_microsecond),
        "created_at": datetime.fromtimestamp(conversion.created_at, UTC),
    }


def check_conversion(
    request: ConversionRequest, link_id: int, microsecond: int, now: float
) -> Conversion:
    """Return the conversion to store, or raise `InvalidError` for the first field at fault."""
    name = check_line(request.name.strip(), "name", MAX_NAME_LENGTH)
    external_id = check_line(request.external_id.strip(), "external_id", MAX_EXTERNAL_ID_LENGTH)
    amount = None if request.amount is None else _check_amount(request.amount)
    currency = None if request.currency is None else _check_currency(request.currency)
    if amount and not currency:
        raise invalid_field("currency", "is needed with an amount")
    if currency and not amount:
        raise invalid_field("amount", "is needed with a currency")
    return Conversion(NEW, link_id, microsecond, name, external_id, amount, currency, now)


def _check_amount(text: str) -> str:
    """Return an amount without leading zeros. Its decimals stay as they were written."""
    if not _AMOUNT.fullmatch(text):
        raise invalid_field(
            "amount",
            "must be like 19.90, without a sign, with up to {whole} digits before the point "
            "and {decimals} after it",
            whole=MAX_WHOLE_DIGITS,
            decimals=MAX_DECIMALS,
        )
    return f"{Decimal(text):f}"


def _check_currency(text: str) -> str:
    """Return a currency's code in upper case. Some payment services write it in lower case."""
    if not (text.isascii() and text.upper() in _currencies()):
        raise invalid_field("currency", "must be an ISO 4217 code, such as CNY, EUR or USD")
    return text.upper()


@functools.cache
def _currencies() -> frozenset[str]:
    return frozenset(list_currencies())
