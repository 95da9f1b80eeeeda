"""The counts beside a link's rules and variants."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest

from hopline.clicks.ports import store_unavailable
from tests.support.console import fields_of

pytestmark = pytest.mark.anyio

E = "https://example.com"
LINK = {
    "code": "a",
    "url": E,
    "rules": [{"when": {"language": [each]}, "url": f"{E}/translated"} for each in ("de", "zh")],
    "split": [{"url": f"{E}/only", "weight": 1}],
    "track_conversions": True,
}


def counts_on(page):
    return [" ".join(text.split()) for text in re.findall('route-count">([^<]*)', page.text)]


@pytest.fixture(autouse=True)
async def visited(admin, api, edge):
    (await api.post("/links", json=LINK)).raise_for_status()
    await edge.caught_up()
    for language in ("de", "zh", "zh", "en", "en", "en", "en"):
        visit = await edge.visit(accept_language=language)
    [click_id] = parse_qs(urlsplit(visit.location).query)["hl_click"]
    await api.post("/conversions", json={"click_id": click_id, "name": "order", "external_id": "1"})
    await edge.hand_over(admin)


async def test_a_count_stays_with_its_row_and_a_changed_row_has_none(api, console):
    page = await console.get("/links/a")
    assert counts_on(page) == ["1 click", "2 clicks", "4 clicks · 25% converted"]
    form = fields_of(page, "options")
    moved = await console.submit("/links/a", **form, rows="raise rules 1")
    assert counts_on(moved)[:2] == ["2 clicks", "1 click"]
    changed = form | {"rules[0].url": E, "split[0].url": E}
    assert counts_on(await console.submit("/links/a", **changed, rows="add split 0")) == [
        "2 clicks"
    ]
    await api.patch("/links/a", json={"track_conversions": False})
    assert counts_on(await console.get("/links/a"))[2] == "4 clicks"


async def test_a_link_can_be_edited_while_the_click_store_is_away(admin, console, monkeypatch):
    async def away(*arguments, **options):
        raise store_unavailable()

    monkeypatch.setattr(admin.services.stats, "report", away)
    page = await console.get("/links/a")
    assert (page.status_code, counts_on(page)) == (200, [])
