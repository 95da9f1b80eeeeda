"""`hopline demo`: fills an empty data folder with made-up teams, links and a month of clicks."""

import asyncio
import dataclasses
import math
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from hopline.auth.models import ALL, Caller, TeamRole
from hopline.clicks.enrichment import Enricher
from hopline.clicks.locations import location_named
from hopline.clicks.models.batches import Batch, DictColumn, EnrichedBatch, Location
from hopline.core.clock import DAY, HOUR
from hopline.links.models import Link, LinkRequest
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.wiring.admin import Admin, open_admin

Choice = TypeVar("Choice")

_WEBKIT = "AppleWebKit/605.1.15 (KHTML, like Gecko)"
_CHROME = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0"
_IPHONE = f"Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) {_WEBKIT}"
_SAFARI = "Version/18.5 Mobile/15E148 Safari/604.1"
_ANDROID = f"Mozilla/5.0 (Linux; Android 15) {_CHROME} Mobile Safari/537.36"
_WINDOWS = f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {_CHROME} Safari/537.36"
_COMMON_AGENTS = {
    f"{_IPHONE} {_SAFARI}": 20,
    f"Mozilla/5.0 (iPad; CPU OS 18_5 like Mac OS X) {_WEBKIT} {_SAFARI}": 4,
    f"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) {_WEBKIT} Version/18.5 Safari/605.1.15": 6,
    "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0": 2,
    _ANDROID: 16,
    _WINDOWS: 12,
    f"{_WINDOWS} Edg/140.0.0.0": 4,
    "facebookexternalhit/1.1": 4,
}

EMAIL = "demo@example.com"
# The other users' roles in each team. They are named for their jobs, and have no other role.
TEAMS = {
    "Marketing": {"marketing-lead": "manager", "copywriter": "editor", "agency": "viewer"},
    "Support": {"support-lead": "manager", "copywriter": "viewer"},
    "Recruiting": {"recruiter": "manager"},
}
RESERVED_HOST = "jobs.example"  # Only Recruiting may use this domain.

# The team and the maker of the links that have one, by code. The rest are the administrator's own.
_MAKERS = {
    "pricing": ("Marketing", "marketing-lead"),
    "sale": ("Marketing", "marketing-lead"),
    "会员": ("Marketing", "copywriter"),
    "webinar": ("Marketing", "copywriter"),
    "flyer": ("Marketing", "copywriter"),
    "docs": ("Support", "support-lead"),
    "survey": ("Support", "support-lead"),
    "apply": ("Recruiting", "recruiter"),
}
_DELETED_CODE = "flyer"


class Sample(NamedTuple):
    """A made-up link, with its age and the number of clicks that it should get."""

    days_old: int
    clicks: int
    request: LinkRequest


@dataclass
class _SettableClock:
    """A clock that can be set back, so that links can be created in the past."""

    now: float

    def __call__(self) -> float:
        return self.now


def seed(settings: Settings, password: str) -> None:
    """Create the demo's users, who all have this password, and then its links and clicks."""
    folder, clock = DataFolder(settings.data), _SettableClock(time.time())
    folder.prepare()
    folder.demo_marker.touch()
    with open_admin(settings, clock) as admin:
        asyncio.run(_seed(admin, clock, password))
        admin.worker.click_jobs.finish()


async def _seed(admin: Admin, clock: _SettableClock, password: str) -> None:
    now, app, backends = clock.now, admin.services, admin.worker.backends.clicks
    clock.now -= samples(now)[0].days_old * DAY
    fields = {"email": EMAIL, "name": "Demo", "password": password}
    administrator = Caller((await app.users.add_first_administrator(fields)).id, EMAIL, ALL)
    teams, members = await _add_teams(admin, administrator, password)
    await app.domains.add(administrator, RESERVED_HOST, {"teams": [teams["Recruiting"]]})
    for days_old, clicks, request in samples(now):
        clock.now = now - days_old * DAY
        team, maker = _MAKERS.get(request.code or "", ("", ""))
        domain = RESERVED_HOST if team == "Recruiting" else None
        placed = replace(request, team=teams.get(team), domain=domain)
        link = (await app.link_creator.create(members.get(maker, administrator), placed)).link
        if clicks:
            backends.storage.store.add([clicks_on(link, clicks, now, backends.import_enricher)])
    clock.now = now
    admin.worker.click_jobs.finish()
    await app.link_editor.delete(members[_MAKERS[_DELETED_CODE][1]], _DELETED_CODE)


async def _add_teams(
    admin: Admin, administrator: Caller, password: str
) -> tuple[dict[str, str], dict[str, Caller]]:
    """Create the teams and their members, and return the teams' ids and the members by name."""
    app, teams, members = admin.services, {}, {}
    for team_name, roles in TEAMS.items():
        team = await app.teams.add(administrator, team_name)
        teams[team_name] = str(team.id)
        for job, role in roles.items():
            if job not in members:
                name = job.replace("-", " ").capitalize()
                fields = {"email": email_of(job), "name": name, "password": password}
                user = await app.users.add(administrator, {**fields, "roles": []})
                members[job] = Caller(user.id, user.email, frozenset())
            member = members[job]
            await app.members.put(administrator, str(team.id), str(member.user_id), role)
            members[job] = replace(member, teams={**member.teams, team.id: TeamRole(role)})
    return teams, members


def email_of(job: str) -> str:
    """Return the email of the demo's user who has this job."""
    return f"{job}@example.com"


def samples(now: float) -> list[Sample]:
    """Return the demo's links, oldest first."""
    stores = [
        {"when": {"os": ["ios"]}, "url": "https://apps.example.com/ios"},
        {"when": {"os": ["android", "harmonyos"]}, "url": "https://apps.example.com/android"},
    ]
    pages = [
        {"url": "https://example.com/pricing/monthly", "weight": 60},
        {"url": "https://example.com/pricing/yearly", "weight": 40},
    ]
    return [
        _sample(30, 9000, "app", "download", "Get the app", "print", rules=stores),
        _sample(30, 4200, "docs", "docs/getting-started", "Getting started", "docs"),
        _sample(30, 2600, "menu", "cafe/menu.pdf", "Table card", "print"),
        _sample(29, 700, None, "careers/support-engineer", "We are hiring", "social"),
        _sample(
            28, 1900, "webinar", "events/webinar", "Webinar", "email", expires_at=now - 9 * DAY
        ),
        _sample(26, 5200, "pricing", "pricing", "Pricing page test", "email", split=pages),
        _sample(25, 400, "apply", "careers/apply", "Apply for a job", "print"),
        _sample(25, 250, "flyer", "events/trade-fair", "Trade fair flyer", "print"),
        _sample(24, 300, "old-offer", "offers/autumn", "Autumn offer", "sms", enabled=False),
        _sample(21, 7400, "会员", "members?utm_source=wechat", "会员日活动", "social"),
        _sample(18, 1200, None, "blog/a-year-in-links?utm_medium=email", "Newsletter", "email"),
        _sample(14, 90, "press", "press/kit.zip", "Press kit", "docs", password="open sesame"),
        _sample(12, 14_000, "sale", "sale?utm_source=sms", "Seasonal sale", "sms"),
        _sample(8, 1500, "survey", "survey", "Customer survey", "sms", forward_query=True),
        _sample(5, 2800, "🎉", "launch", "Launch party", "social"),
        _sample(2, 0, "new-year", "new-year", "New year poster", "print", starts_at=now + 6 * DAY),
    ]


def _sample(
    days_old: int, clicks: int, code: str | None, path: str, title: str, tag: str, **others: object
) -> Sample:
    fields = {"url": f"https://example.com/{path}", "title": title, "tags": [tag], **others}
    return Sample(days_old, clicks, LinkRequest(fields, code))


class _Audience(NamedTuple):
    """The visitors from one part of the world. Each mapping's values are weights."""

    hours_ahead: int  # The offset from UTC.
    places: Mapping[tuple[str, str], int]
    agents: Mapping[str, int]
    referrers: Mapping[str, int]


_PROVINCES = ("Guangdong", "Beijing", "Shanghai", "Zhejiang", "Jiangsu", "Sichuan", "Hubei")
_CHINA = _Audience(
    8,
    {("CN", name): 20 // rank for rank, name in enumerate(_PROVINCES, 2)} | {("SG", ""): 3},
    _COMMON_AGENTS
    | {f"{_ANDROID} MicroMessenger/8.0.60": 40, f"{_IPHONE} MicroMessenger/8.0.60": 25}
    | {f"{_ANDROID} aweme/33.0.0": 9, f"{_IPHONE} Weibo": 6, f"{_ANDROID} QQ/9.1.0": 5},
    {"": 30, "mp.weixin.qq.com": 12, "weibo.com": 6, "www.zhihu.com": 4, "www.baidu.com": 3},
)
_EUROPE = _Audience(
    1,
    {("DE", "Bavaria"): 5, ("GB", "England"): 7, ("FR", "Île-de-France"): 4, ("NL", "Utrecht"): 2},
    _COMMON_AGENTS | {f"{_IPHONE} Instagram 380.0": 8},
    {"": 10, "www.google.com": 5, "www.linkedin.com": 3, "t.co": 2},
)
_AMERICAS = _Audience(
    -6,
    {("US", "California"): 7, ("US", "New York"): 5, ("CA", "Ontario"): 2, ("BR", "São Paulo"): 2},
    _EUROPE.agents,
    {"": 10, "www.google.com": 5, "news.ycombinator.com": 3, "www.reddit.com": 3},
)
# The weight of each hour of the local day.
_BY_HOUR = (3, 2, 1, 1, 1, 1, 2, 4, 6, 8, 9, 9, 10, 9, 8, 8, 8, 8, 9, 10, 11, 10, 8, 5)


def clicks_on(link: Link, count: int, now: float, enricher: Enricher) -> EnrichedBatch:
    """Make up about `count` clicks on the link, which thin out as it gets older."""
    rng = random.Random(link.options.url)
    end = min(now, link.options.expires_at or now)
    variants = {variant.variant_id: variant.weight for variant in link.options.split} or {0: 1}
    fields: list[object] = []
    places: list[Location] = []
    for audience in rng.choices((_CHINA, _EUROPE, _AMERICAS), (6, 2, 2), k=count):
        time = _click_time(rng, link.created_at, end, audience.hours_ahead)
        address = bytes((192, 0, 2, rng.randrange(256)))
        agent, host = _pick(rng, audience.agents), _pick(rng, audience.referrers)
        if link.created_at <= time < end:
            headers = agent.encode(), f"https://{host}/".encode() if host else b"", b""
            fields += (time, link.id, address, *headers, _pick(rng, variants))
            places.append(location_named(*_pick(rng, audience.places)))
    return dataclasses.replace(enricher.enrich(Batch.of(fields)), places=DictColumn.of(places))


def _click_time(rng: random.Random, start: float, end: float, hours_ahead: int) -> float:
    day = (start + (end + DAY - start) * math.pow(rng.random(), 1.2)) // DAY * DAY
    [hour] = rng.choices(range(24), _BY_HOUR)
    return day + (hour - hours_ahead + rng.random()) * HOUR


def _pick(rng: random.Random, weights: Mapping[Choice, int]) -> Choice:
    return rng.choices(list(weights), list(weights.values()))[0]
