"""Builds the totals above a report's chart, and words conversions and revenue."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple, TypeVar

from babel import numbers

from hopline.clicks.models.reports import Counts
from hopline.clicks.models.results import Results
from hopline.clicks.service.stats import Stats
from hopline.web.viewer import Guest

NO_VALUE = "\N{EN DASH}"
ESTIMATED = "\N{ALMOST EQUAL TO}"

Amount = TypeVar("Amount", float, Decimal)


class Change(NamedTuple):
    """How a total compares with that of the previous range."""

    before: str  # the previous total, formatted
    share: float | None  # the rise, as a share of the previous total; None if that was nothing


class Figure(NamedTuple):
    """One total."""

    id: str
    label: str
    value: str
    hint: str
    change: Change | None = None


def click_figures(viewer: Guest, stats: Stats) -> list[Figure]:
    """Return the totals of clicks, visitors and bots."""
    gettext, counts = viewer.gettext, stats.report.counts

    def shown(totals: Counts, name: str) -> str:
        mark = ESTIMATED if name == "visitors" and totals.visitors_estimated else ""
        return mark + viewer.formats.number(getattr(totals, name))

    def figure(name: str, label: str, hint: str) -> Figure:
        now = getattr(counts, name)
        change = None
        if previous := stats.previous:
            before = getattr(previous.counts, name)
            change = _change(now, before, lambda _: shown(previous.counts, name))
        return Figure(name, label, shown(counts, name), hint, change)

    if stats.knows_bots:
        bots = figure("bots", gettext("Bots"), gettext("Not counted as clicks"))
    else:
        bots = Figure("bots", gettext("Bots"), NO_VALUE, gettext("Unknown under this filter"))
    compared = [counts, stats.previous.counts] if stats.previous else [counts]
    if any(each.visitors_estimated for each in compared):
        of_visitors = gettext("Each counts once a day. ≈ is an estimate within 1%%")
    else:
        of_visitors = gettext("Each counts once a day")
    return [
        figure("clicks", gettext("Clicks"), gettext("By people")),
        figure("visitors", gettext("Visitors"), of_visitors),
        bots,
    ]


def result_figures(viewer: Guest, stats: Stats) -> list[Figure]:
    """Return conversions, their rate and each currency's revenue, or nothing if there are none."""
    results, previous = stats.results, stats.previous
    if not (results.conversions or (previous and previous.results.conversions)):
        return []
    gettext, formats = viewer.gettext, viewer.formats
    rate = results.rate(stats.report.counts.clicks)
    earlier_rate = previous.results.rate(previous.counts.clicks) if previous else None
    earlier_count = previous.results.conversions if previous else None
    currencies = {*results.revenue, *(previous.results.revenue if previous else ())}
    return [
        Figure(
            "conversions",
            gettext("Conversions"),
            formats.number(results.conversions),
            gettext("From these clicks"),
            _change(results.conversions, earlier_count, formats.number),
        ),
        Figure(
            "conversion-rate",
            gettext("Conversion rate"),
            NO_VALUE if rate is None else _rate(viewer, rate),
            gettext("Clicks that converted"),
            None if rate is None else _change(rate, earlier_rate, partial(_rate, viewer)),
        ),
        *(_revenue(viewer, stats, currency) for currency in sorted(currencies)),
    ]


def results_in_words(viewer: Guest, results: Results | None, clicks: int) -> str:
    """Sum up the results of a link or a variant, such as "3 conversions · 1.5% · €90.00"."""
    count = results.conversions if results else 0
    parts = [viewer.ngettext("%(num)s conversion", "%(num)s conversions", count)]
    if results and count:
        if (rate := results.rate(clicks)) is not None:
            parts.append(viewer.gettext("rate %(rate)s", rate=_rate(viewer, rate)))
        parts += [_money(viewer, *each) for each in sorted(results.revenue.items())]
    return " · ".join(parts)


def _revenue(viewer: Guest, stats: Stats, currency: str) -> Figure:
    amount, money = (
        stats.results.revenue.get(currency, Decimal()),
        partial(_money, viewer, currency),
    )
    before = stats.previous.results.revenue.get(currency, Decimal()) if stats.previous else None
    label, hint = (
        viewer.gettext("Revenue"),
        numbers.get_currency_name(currency, locale=viewer.formats.locale),
    )
    return Figure(f"revenue-{currency}", label, money(amount), hint, _change(amount, before, money))


def _change(
    now: Amount, before: Amount | None, formatted: Callable[[Amount], str]
) -> Change | None:
    if before is None:
        return None
    return Change(formatted(before), float((now - before) / before) if before > 0 else None)


def _rate(viewer: Guest, rate: float) -> str:
    """Format a conversion rate, which is often below one per cent, with two decimals."""
    return numbers.format_percent(rate, "#,##0.##%", locale=viewer.formats.locale)


def _money(viewer: Guest, currency: str, amount: Decimal) -> str:
    """Format an amount without rounding it to the currency's usual decimals."""
    locale = viewer.formats.locale
    return numbers.format_currency(amount, currency, locale=locale, decimal_quantization=False)
