"""A small made-up installation that has one of everything, and what it answers."""

import tarfile
from contextlib import asynccontextmanager
from unittest.mock import patch

import httpx

from hopline.clicks.clickhouse import tables
from hopline.core.clock import DAY
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.wiring.admin import open_admin
from tests.release import teamwork
from tests.support.edge import open_edge
from tests.support.processes import KEY
from tests.support.signing_in import AT_CONSOLE
from tests.support.staff import Staff

E = "https://example.com"
LINK_PASSWORD = "open sesame"
LINKS = [
    {"url": f"{E}/open?token=ab%2fcd%2Bef#top", "title": "春季活动 🎉", "tags": ["print", "短信"]},
    {"url": f"{E}/long", "code_length": 20, "status_code": 301, "cache_seconds": 60},
    {"url": f"{E}/zh", "code": "活动", "domain": "go.example", "forward_query": True},
    {"url": f"{E}/locked", "code": "locked", "password": LINK_PASSWORD},
    {"url": f"{E}/twice", "code": "twice", "max_clicks": 2},
    {"url": f"{E}/routed", "code": "routed", "split": [{"url": f"{E}/arm", "weight": 1}]}
    | {"rules": [{"when": {"language": ["de"]}, "url": f"{E}/de"}]},
    {"url": f"{E}/archived", "code": "archived", "expires_at": "2001-01-01T00:00:00Z"},
    {"url": "https://bad.example/", "code": "blocked"},
    {"url": f"{E}/deleted", "code": "deleted"},
]
# Five and two days before the clock starts.
_IMPORTED = [
    {"id": f"line-{day}", "time": f"2027-01-{day}T12:00:00Z", "code": "old", "country": "DE"}
    for day in (10, 13)
]
_READS = ["/links?sort=created_at", "/links?archived=true", "/links?tag=print", "/stats", "/clicks"]
_READS += ["/links/routed/stats", "/domains", "/blocks", "/reports", "/users", "/roles", "/keys"]
_READS += ["/audit", "/hot"]


def clickhouse_tables():
    definitions = {name: " ".join(text.split()) for name, text in tables.DEFINITIONS.items()}
    return {"format": tables.FORMAT, "tables": definitions}


def settings_for(folder, **more):
    usual = {"admin_key": KEY, "base_url": "https://sho.rt", "archive_after": "1d"}
    return Settings(data=folder, **usual, **AT_CONSOLE, **more)


def unpack(file, folder):
    with tarfile.open(file) as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())


@asynccontextmanager
async def opened(folder, clock, **more):
    settings = settings_for(folder, **more)
    DataFolder(folder).prepare()
    with open_admin(settings, clock) as admin:
        transport, headers = httpx.ASGITransport(admin.app), {"Authorization": f"Bearer {KEY}"}
        client = httpx.AsyncClient(transport=transport, base_url="http://a/api/v1", headers=headers)
        async with client as api, open_edge(settings, api, clock) as edge:
            yield admin, api, edge


async def fill(admin, api, edge, clock):
    """Returns a user with a key, and what `teamwork` hands out. A click is left in the spool."""
    (await api.post("/domains", json={"host": "go.example", "root_url": E})).raise_for_status()
    user = await Staff(api).join_with("links:read", "links:write")
    codes = [(await user.shorten(**link))["code"] for link in LINKS]
    await api.post("/imports", content=f"code,url,clicks,created\nold,{E}/old,70,2020-01-01")
    await _store_old_clicks(admin, api, clock)
    await api.delete("/links/deleted")
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example", "remark": "Made up"})
    await api.put("/hot/routed")
    clock.now += 2 * DAY
    admin.worker.archiving.archive_links()
    await edge.caught_up()
    await edge.visit("/report", "POST", b"link=sho.rt/twice&reason=spam")
    for code in (codes[0], codes[0], "twice", "routed", "old"):
        clock.now += 60
        await edge.visit(f"/{code}", referer="https://news.example/")
    await edge.visit("/routed", user_agent="curl/8")
    await edge.hand_over(admin)
    given = await teamwork.fill(admin, api, edge, clock)
    await edge.visit("/old")
    await edge.recorded()
    while edge.batches:
        admin.worker.backends.clicks.spool.append(edge.batches.pop())
    return user, given


async def _store_old_clicks(admin, api, clock):
    """One becomes a summary, and the other moves to where a store keeps nearly all clicks."""
    assert (await api.post("/clicks", json={"clicks": _IMPORTED})).json()["added"] == 2
    store = admin.worker.backends.clicks.storage.store
    assert store.summarise(clock.now - 3 * DAY)
    with patch.object(store, "_run_length", 1):
        assert store.compact()


async def observed(admin, api, edge, clock, given=None):
    """What users would see. It changes the installation."""
    admin.worker.click_jobs.finish()
    seen = {path: (await api.get(path)).raise_for_status().json() for path in _READS}
    generated = seen["/links?sort=created_at"]["items"][1]["code"]
    visits = [(f"/{code}", {}) for code in (generated, "twice", "twice", "archived", "blocked")]
    visits += [("/deleted", {}), ("/routed", {}), ("/routed", {"accept_language": "de"})]
    visits += [("/%E6%B4%BB%E5%8A%A8?a=1", {"host": "go.example"}), ("/", {"host": "go.example"})]
    answers = [await edge.visit(path, **headers) for path, headers in visits]
    answers += [await edge.visit("/locked", "POST", f"password={LINK_PASSWORD}".encode())]
    seen["visits"] = [[answer.status, answer.location] for answer in answers]
    seen["imported again"] = (await api.post("/clicks", json={"clicks": _IMPORTED})).json()
    if given:
        seen["teamwork"] = await teamwork.observed(admin, api, edge, clock, given)
    return seen
