"""A random history of a click store, with a plain count of what its reports must say."""

import uuid
from collections import Counter, defaultdict
from typing import NamedTuple
from zoneinfo import ZoneInfo

from hopline.changefeed.models import FeedPosition
from hopline.clicks.mirror.models import ALL_LINKS, MirroredLink, MirrorProgress, labels_of
from hopline.clicks.models.batches import (
    DictColumn,
    EnrichedBatch,
    Location,
    UserAgent,
    UtmStamp,
    Visit,
)
from hopline.clicks.models.reports import (
    STEP,
    SUMMARY_TIME,
    ClickFilter,
    Dimension,
    LabelFilter,
)
from hopline.clicks.periods import Calendar, Interval
from hopline.core.clock import DAY, HOUR
from tests.support.clicks import NOON

FIRST_DAY = int(NOON) // DAY * DAY
DAYS = 6
LINKS = 40
BUSIEST = 1
GENERATION = 1

ZONES = ["UTC", "Asia/Shanghai", "Asia/Kathmandu", "America/St_Johns", "Pacific/Kiritimati"]
TAGS = [(), (), ("Print",), ("print", "春节"), ("mail",), ("mail", "春节")]
AGENTS = [
    UserAgent(True),
    UserAgent(False),
    UserAgent(False, "WeChat", "iOS", "mobile"),
    UserAgent(False, "WeChat", "Android", "tablet"),
    UserAgent(False, "Firefox", "Linux", "desktop"),
]
REFERRERS = ["", "t.co", "a.example", "b.example", "é.example"]
PLACES = [
    Location(),
    Location("CN"),
    Location("CN", "上海", "上海, CN"),
    Location("GB", "Wales, GB"),
]
VISITS = [Visit(), Visit("zh-CN", "qr"), Visit("en", "link", 3), Visit("zh-CN", "link", 9)]
UTMS = [UtmStamp(), UtmStamp("sms", "text", "春节"), UtmStamp("mail", "", "spring")]
FILTERS = [
    {Dimension.BROWSER: "wechat"},
    {Dimension.COUNTRY: "CN"},
    {Dimension.REFERRER: "", Dimension.TRIGGER: "link"},
]
CHOICES = [[["team:1"]], [["tag:print"]], [["campaign:7"]], [["tag:春节"], ["team:1", "team:2"]]]


class Click(NamedTuple):
    time: float
    link_id: int
    visitor: int
    agent: UserAgent
    referrer: str
    place: Location
    arm: int
    visit: Visit
    utm: UtmStamp
    is_summarised: bool = False

    def name(self, dimension):
        """Return the click's value of a dimension. They are listed in the order of `Dimension`."""
        country, region, city = self.place
        names = (self.referrer, country, region, *self.agent[1:], city, *self.visit[:2], *self.utm)
        return names[list(Dimension).index(dimension)]


class History:
    """Changes a store at random, and keeps the same clicks in a list."""

    def __init__(self, chance, store, mirror, eraser, clock):
        self.chance, self.store, self.mirror, self.eraser = chance, store, mirror, eraser
        self.clock = clock
        self.clicks, self.batches, self.imports = [], [], []
        self.tags, self.labels, self.erased = {}, {}, set()
        self.mirrored = set()
        self.now, self.version, self.summaries = FIRST_DAY + DAY, 0, 0
        self.retag(range(1, LINKS - 3))

    def add(self, size=150):
        """Add the clicks of the next hours."""
        start, self.now = self.now, min(self.now + 11 * HOUR, FIRST_DAY + DAYS * DAY - 1)
        self._add(self._new_clicks(size, min(start, self.now - HOUR), self.now))

    def add_late(self):
        self._add(self._new_clicks(40, FIRST_DAY, self.now))

    def add_imported(self):
        clicks = self._new_clicks(40, FIRST_DAY, self.now)
        self.imports.append((self._batch(clicks), [self.chance.getrandbits(63) for _ in clicks]))
        self.store.add_imported(*self.imports[-1])
        self._keep(clicks)

    def repeat(self):
        self.store.add([self.chance.choice(self.batches)])
        if self.imports:
            self.store.add_imported(*self.chance.choice(self.imports))

    def retag(self, link_ids=None):
        """Give links other tags, teams and campaigns. Some are deleted, which leaves no label."""
        links, pick = [], self.chance.choice
        for link_id in link_ids or {self._link() for _ in range(6)} - self.erased:
            tags, team, campaign = pick(TAGS), pick([None, 1, 2]), pick([None, None, 7])
            is_deleted = self.chance.random() < 0.1
            self.tags[link_id] = () if is_deleted else tags
            self.labels[link_id] = [] if is_deleted else labels_of(1, team, 0, tags, campaign)
            links.append(self._mirrored(link_id))
        self._save(links)

    def erase(self):
        """List a link as erased. It stays in the store until `sweep`."""
        link_id = self.chance.choice([2, 3, self.chance.randrange(4, LINKS)])
        if link_id not in self.erased:
            self.erased.add(link_id)
            self.tags[link_id], self.labels[link_id] = (), []
            self.clicks = [click for click in self.clicks if click.link_id != link_id]
            self._save([self._mirrored(link_id)], [link_id])

    def sweep(self):
        if due := self.eraser.due():
            self.eraser.erase(due)

    def summarise(self):
        """Summarise the first day or two. A visitor counts again in each summary of a day."""
        before = FIRST_DAY + self.chance.choice([1, 2]) * DAY
        while self.store.summarise(before):
            pass
        self.summaries += 1
        for place, click in enumerate(self.clicks):
            if click.time < before and not click.is_summarised:
                self.clicks[place] = click._replace(
                    time=click.time // DAY * DAY + SUMMARY_TIME,
                    visitor=(self.summaries, click.link_id, click.visitor),
                    is_summarised=True,
                )

    def compact(self):
        self._wait()
        self.store.compact()

    def build(self):
        self._wait()
        while self.store.compact():
            pass

    def random_filter(self):
        pick = self.chance.choice
        links = pick(
            [
                *[{}] * 4,
                *[{"link_ids": [BUSIEST]}] * 2,
                {"link_ids": sorted({self._link() for _ in range(pick([1, 5]))} - self.erased)},
                *[{"labels": LabelFilter(GENERATION, pick(CHOICES))}] * 2,
            ]
        )
        details = [*[{}] * 8, {"filters": pick(FILTERS)}]
        if links == {"link_ids": [BUSIEST]}:
            details += [{"arm": 5}, {"rules": [3]}]
        start, end = sorted(self._bound() for _ in range(2))
        return ClickFilter(
            start=pick([None, start, start]), end=pick([None, end, end]), **links, **pick(details)
        )

    def expected(self, click_filter, top):
        """Return what `answers` must return."""
        visits = [click for click in self.clicks if self._is_selected(click, click_filter)]
        people = [click for click in visits if not click.agent.is_bot]
        single = [click for click in people if not click.is_summarised]
        of_one_link = single if click_filter.is_one_link else []
        links = Counter(click.link_id for click in people)
        return {
            "clicks": len(people),
            "visitors": len({click.visitor for click in people}),
            "visitors_estimated": False,
            "bots": len(visits) - len(people),
            "without_details": len(people) - len(single),
            "steps": Counter(int(click.time) // STEP * STEP for click in people),
            "links": _ranked(links, top),
            "arms": _ranked(Counter(click.arm for click in of_one_link if click.arm)),
            "rules": _ranked(Counter(each.visit.rule for each in of_one_link if each.visit.rule)),
            "tags": _ranked(self._by_tag(links), top),
        } | {
            dimension: _ranked(Counter(click.name(dimension) for click in single), top)
            for dimension in Dimension
        }

    def _wait(self):
        """Let the store's clock pass the latest click and the latest write."""
        self.clock.now = max(self.clock.now, self.now) + STEP

    def _by_tag(self, links):
        spellings = defaultdict(list)
        for link_id, clicks in links.items():
            for tag in self.tags.get(link_id, ()):
                spellings[tag.lower()] += [tag] * clicks
        return {min(each): len(each) for each in spellings.values()}

    def _is_selected(self, click, wanted):
        labels = set(self.labels.get(click.link_id, ()))
        if click.is_summarised and (wanted.filters or wanted.arm or wanted.rules):
            return False
        return (
            (wanted.start or 0) <= click.time < (wanted.end or float("inf"))
            and (wanted.link_ids is None or click.link_id in wanted.link_ids)
            and (not wanted.labels or all(map(labels.intersection, wanted.labels.choices)))
            and all(click.name(key).lower() == name.lower() for key, name in wanted.filters.items())
            and wanted.arm in (None, click.arm)
            and (not wanted.rules or click.visit.rule in wanted.rules)
        )

    def _bound(self):
        """Return a midnight or an hour in some time zone, a click's time, or any other moment."""
        moment = FIRST_DAY + self.chance.randrange((DAYS + 1) * DAY * 4) / 4
        if interval := self.chance.choice([Interval.DAY, Interval.DAY, Interval.HOUR, None]):
            zone = ZoneInfo(self.chance.choice(ZONES))
            return Calendar(zone, interval).periods(moment, moment).bounds[0]
        return self.chance.choice([moment, self.chance.choice(self.clicks).time])

    def _link(self):
        return int(LINKS ** self.chance.random())

    def _new_clicks(self, size, start, end):
        pick, clicks = self.chance.choice, []
        for _ in range(size):
            time = start + self.chance.randrange(int(end - start) * 4) / 4
            time = pick([time, time, time, time // STEP * STEP, time // HOUR * HOUR])
            # A visitor's id changes with the UTC day, and its bits are as good as random.
            number = int(time // DAY) * 1000 + self.chance.randrange(60)
            visitor = pow(number, 65537, 2**64 - 59) - 2**63
            details = pick(AGENTS), pick(REFERRERS), pick(PLACES), pick([0, 0, 5, -7])
            clicks.append(Click(time, self._link(), visitor, *details, pick(VISITS), pick(UTMS)))
        return clicks

    def _add(self, clicks):
        self.batches.append(self._batch(clicks))
        self.store.add(self.batches[-1:])
        self._keep(clicks)

    def _keep(self, clicks):
        self.clicks += [click for click in clicks if click.link_id not in self.erased]

    def _batch(self, clicks):
        times, link_ids, visitors, agents, referrers, places, arms, visits, utms, _ = map(
            list, zip(*clicks, strict=True)
        )
        return EnrichedBatch(
            uuid.UUID(int=self.chance.getrandbits(128)),
            times,
            link_ids,
            b"".join(visitor.to_bytes(8, "little", signed=True) for visitor in visitors),
            *map(DictColumn.of, (agents, referrers, places)),
            arms,
            *map(DictColumn.of, (visits, utms)),
        )

    def _mirrored(self, link_id):
        self.version += 1
        is_new = link_id not in self.mirrored
        self.mirrored.add(link_id)
        return MirroredLink(0, f"c{link_id}", link_id, self.version, self.labels[link_id], is_new)

    def _save(self, links, erased_ids=()):
        progress = MirrorProgress(GENERATION, FeedPosition(self.version, NOON), ALL_LINKS)
        self.mirror.save(progress, links, erased_ids)


def answers(reader, click_filter, top):
    """Return every part of a report, by name."""
    report = reader.report(click_filter, top)
    assert reader.bots(click_filter) == report.counts.bots
    rankings = {
        "links": report.links,
        "arms": report.arms,
        "rules": report.rules,
        "tags": reader.results.tags(click_filter, GENERATION, top),
        **report.breakdowns,
    }
    ranked = {name: list(ranking.items()) for name, ranking in rankings.items()}
    return report.counts._asdict() | {"steps": dict(report.steps)} | ranked


def _ranked(counts, top=None):
    return sorted(counts.items(), key=lambda row: (-row[1], row[0]))[:top]
