"""ClickHouse gives the answers that DuckDB gives, in the same order."""

import random
import uuid

import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse import writer
from hopline.clicks.clickhouse.mirror import ClickHouseMirror
from hopline.clicks.clickhouse.reader import ClickHouseClickReader
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress, labels_of
from hopline.clicks.models.batches import (
    DictColumn,
    EnrichedBatch,
    Location,
    UserAgent,
    UtmStamp,
    Visit,
)
from hopline.clicks.models.reports import ClickFilter, Dimension, LabelFilter
from hopline.core.clock import DAY, HOUR
from tests.clicks.stores import conversion, copied, summarise_all
from tests.support.clicks import NOON

REGIONS = [
    "",
    "İzmir",
    "izmir",
    "IZMIR",
    "ΑΤΤΙΚΉΣ",
    "αττικήσ",
    "αττικής",
    "Straße",
    "STRAẞE",
    "上海",
]
PLACES = [
    Location(country, region, city)
    for country in ("", "CN", "TR")
    for region in REGIONS
    for city in ("", "Hangzhou, CN")
]
VISITS = [Visit(), Visit("zh-CN", "qr"), Visit("en", "link", 3), Visit("zh-CN", "link", 9)]
UTMS = [UtmStamp(), UtmStamp("sms", "text", "春节"), UtmStamp("mail", "", "it's \\ {x}")]
MONEY = [("", "0"), ("EUR", "19.90"), ("EUR", "0.1"), ("JPY", "999999999999999999.999999")]
AGENTS = [
    UserAgent(True),
    UserAgent(True, "Crawler", "Linux", "desktop"),
    UserAgent(False),
    UserAgent(False, "WeChat", "iOS", "mobile"),
    UserAgent(False, "WeChat", "Android", "tablet"),
    UserAgent(False, "Éclair", "iOS", "mobile"),
]
REFERRERS = [
    "",
    "(other)",
    "t.co",
    "Z.example",
    "é.example",
    "\U0001f600.example",
    "\uff5e.example",
]
DAYS = (-40, -1, 0, 1)
# On the edges of days and steps, at a summary's time, and between two microseconds.
OFFSETS = (-12 * HOUR, -HOUR, 0, 0.0000005, 0.1234565, 899.999999, 900, 12 * HOUR - 0.000001)

SELECTIONS = [
    ClickFilter(),
    ClickFilter([]),
    ClickFilter([1]),
    ClickFilter([1], arm=-7),
    ClickFilter([2, 3, 99], start=NOON - DAY - HOUR),
    ClickFilter(range(2, 500), end=NOON - DAY - HOUR),
    ClickFilter(start=NOON - 40 * DAY, end=NOON + 900),
    ClickFilter(filters={Dimension.BROWSER: ""}),
    ClickFilter(filters={Dimension.BROWSER: "éCLAIR", Dimension.COUNTRY: "cn"}),
    ClickFilter([1], filters={Dimension.REFERRER: "É.example"}),
    ClickFilter([1], filters={Dimension.TRIGGER: "LINK"}, rules=[3, 4]),
    ClickFilter(filters={Dimension.UTM_CAMPAIGN: "it's \\ {x}", Dimension.CITY: ""}),
    ClickFilter(labels=LabelFilter(1, [["campaign:7"]]), filters={Dimension.LANGUAGE: "zh-cn"}),
]


def random_batch(chance, size=300):
    def column(values):
        return chance.choices(values, k=size)

    days = column(DAYS)
    visitors = [(day * 100 + chance.randrange(-2, 3)).to_bytes(8, signed=True) for day in days]
    return EnrichedBatch(
        id=uuid.UUID(int=chance.getrandbits(128)),
        times=[NOON + day * DAY + chance.choice(OFFSETS) for day in days],
        link_ids=column([1, 1, 1, *range(2, 9), 2**40]),
        visitors=b"".join(visitors),
        agents=DictColumn.of(column(AGENTS)),
        referrers=DictColumn.of(column(REFERRERS)),
        places=DictColumn.of(column(PLACES)),
        arms=column([0, 0, 5, -7]),
        visits=DictColumn.of(column(VISITS)),
        utms=DictColumn.of(column(UTMS)),
    )


def answers(reader, click_filter):
    report = reader.report(click_filter, top=4)
    rankings = (report.steps, report.links, report.arms, report.rules, *report.breakdowns.values())
    return (
        report.counts,
        [list(ranking.items()) for ranking in rankings],
        reader.count(click_filter),
        reader.newest(click_filter, limit=200, skip=7),
        reader.count(click_filter, with_bots=True),
        reader.newest(click_filter, limit=50, skip=20, with_bots=True),
        reader.bots(click_filter),
        list(reader.bots_by_link(click_filter, limit=4, after=1).items()),
        list(reader.results.tags(click_filter, 1, top=2).items()),
        repr(reader.results.conversions(click_filter, 1, list(report.links))),
        reader.results.first_steps(click_filter, 1),
        sorted(reader.feed.read(click_filter, None, reader.feed.head(), 5000).clicks),
    )


def fill_mirror(mirror):
    chance = random.Random(3)
    tags = [(), ("Print",), ("print", "春节"), ("Z", "é")]
    links = [
        MirroredLink(0, f"c{n}", n, 1, labels_of(1, None, 0, tags[n % 4], 7 if n < 4 else None))
        for n in range(1, 8)
    ]
    clicks = random_batch(chance, size=60)
    conversions = [
        conversion(number, link_id, time, *chance.choice(MONEY), delay=chance.choice([0, DAY]))
        for number, (link_id, time) in enumerate(zip(clicks.link_ids, clicks.times, strict=True), 1)
    ]
    mirror.save(MirrorProgress(1, FeedPosition(0, 0), converted_to=60), links, (), conversions)


@pytest.fixture
def stores(store, server, clock):
    return store, ClickHouseClickStore(server, clock)


@pytest.fixture
def readers(reader, server):
    return reader, ClickHouseClickReader(server)


def same(pair, ask):
    of_duckdb, of_clickhouse = map(ask, pair)
    assert of_clickhouse == of_duckdb
    return of_duckdb


def test_all_answers_agree_before_and_after_summaries(
    stores, readers, mirror_store, server, monkeypatch
):
    same((mirror_store, ClickHouseMirror(server)), fill_mirror)
    monkeypatch.setattr(writer, "STEP_CLICKS", 120)
    monkeypatch.setattr("hopline.clicks.clickhouse.reader.WINDOWS", [30 * DAY])
    chance = random.Random(1)
    bounds = [int(NOON + hours * HOUR) for hours in (-50, -25, -24, 0, 13)]

    def add_and_compare(selections):
        batches, imported = [random_batch(chance) for _ in range(2)], random_batch(chance)
        same(stores, lambda store: store.add(batches))
        marks = [link_id * 1000 + place for place, link_id in enumerate(imported.link_ids)]
        assert same(stores, lambda store: store.add_imported(imported, marks))
        assert same(stores, copied)
        for each in selections:
            same(readers, lambda reader, each=each: answers(reader, each))
        same(readers, lambda reader: reader.trends([1, 2, 99], bounds))
        assert same(readers, lambda reader: reader.results.outcomes(range(2, 300), 1))

    for selections in (SELECTIONS[:3], SELECTIONS):
        add_and_compare(selections)
        same(stores, lambda store: summarise_all(store, before=NOON))
    counts, *_ = same(readers, lambda reader: answers(reader, ClickFilter()))
    assert 0 < counts.without_details < counts.clicks


def test_filters_ignore_case_in_the_same_way(stores, readers):
    clicks = random_batch(random.Random(2))
    same(stores, lambda store: store.add([clicks]))
    for region in REGIONS:
        click_filter = ClickFilter(filters={Dimension.REGION: region})
        assert same(readers, lambda reader, click_filter=click_filter: reader.count(click_filter))
