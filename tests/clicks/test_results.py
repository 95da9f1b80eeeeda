"""Both click stores attribute each conversion to its click, whichever was stored first."""

from dataclasses import replace
from decimal import Decimal

import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.mirror.models import MirrorProgress
from hopline.clicks.models.reports import ClickFilter, Dimension
from hopline.clicks.models.results import LinkOutcome, Results
from hopline.core.clock import DAY, HOUR
from tests.clicks.stores import BOT, conversion, referred_by, summarise_all
from tests.support.clicks import NOON, click

pytestmark = pytest.mark.parametrize("engine", ["duckdb", "clickhouse", "sharded", "distributed"])


@pytest.fixture
def convert(mirror_store):
    def convert(*conversions):
        progress = MirrorProgress(1, FeedPosition(0, 0), converted_to=conversions[-1].id)
        mirror_store.save(progress, conversions=conversions)

    return convert


@pytest.fixture
def total(reader):
    def total(**fields):
        report = reader.results.conversions(ClickFilter(**fields), 1, [])
        return Results.sum_of(report.steps.values())

    return total


def test_amounts_are_exact_and_currencies_apart_and_a_repeat_counts_once(convert, total):
    most = "9" * 18 + "." + "9" * 8
    amounts = [("EUR", "0.10"), ("EUR", "0.2"), ("JPY", "500"), ("", "0"), *[("BTC", most)] * 1000]
    conversions = [conversion(n, 1, NOON + n % 2 * DAY, *each) for n, each in enumerate(amounts, 1)]
    convert(*conversions[:3])
    convert(*conversions)
    results = total()
    assert (results.conversions, results.converted_clicks) == (1004, 2)
    assert [(currency, str(amount)) for currency, amount in results.revenue.items()] == [
        ("BTC", "999999999999999999999.99999000"),
        ("EUR", "0.30"),
        ("JPY", "500"),
    ]


def test_a_conversion_has_details_only_while_its_click_is_a_persons_single_click(
    store, convert, total, enriched
):
    def counted():
        filters = ({}, {Dimension.REFERRER: "t.co"}, {Dimension.REFERRER: ""})
        return [total(filters=each).conversions for each in filters]

    convert(conversion(1, 1, NOON, delay=3 * DAY), conversion(2, 1, NOON + 1))
    assert counted() == [2, 0, 0]
    store.add([enriched(*referred_by("t.co"), click(time=NOON + 1, agent=BOT), click(2))])
    assert counted() == [2, 1, 0]
    assert [total(start=NOON + 1).conversions, total(end=NOON + 1).conversions] == [1, 1]
    summarise_all(store, NOON + DAY)
    assert counted() == [2, 0, 0]


def test_a_conversion_counts_for_one_of_two_simultaneous_clicks(store, reader, convert, enriched):
    store.add([replace(enriched(click(), click()), arms=[7, 5])])
    convert(conversion(1, 1, NOON, "EUR", "3"))
    by_arm = reader.results.conversions(ClickFilter([1]), 1, [1]).parts
    assert by_arm == {5: Results(1, 1, {"EUR": Decimal(3)})}
    assert not reader.results.conversions(ClickFilter([1], arm=7), 1, [1]).steps


def test_links_outcomes_and_first_steps_include_summaries_and_leave_out_bots(
    store, reader, convert, enriched
):
    clicks = click(1, NOON - 9 * DAY), click(1), click(2, NOON + 1), click(3, agent=BOT), click(500)
    store.add([enriched(*clicks)])
    summarise_all(store, NOON - DAY)
    convert(*(conversion(n, link, NOON, delay=n * HOUR) for n, link in enumerate((1, 1, 4), 1)))
    summary = NOON - 9 * DAY - HOUR
    assert reader.results.outcomes(range(1, 200), 1) == {
        1: LinkOutcome(2, summary, 2),
        2: LinkOutcome(1, NOON + 1, 0),
        4: LinkOutcome(0, None, 1),
    }
    assert reader.results.first_steps(ClickFilter(), 1) == (
        {summary: 1, NOON: 2},
        {NOON + HOUR: 1, NOON + 3 * HOUR: 1},
    )
