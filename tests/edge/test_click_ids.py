"""A link that tracks conversions gives its target an id for each click, and for nothing else."""

import re
from urllib.parse import urlencode

import pytest

from hopline.clicks.models.batches import Batch
from hopline.core.clock import microseconds
from tests.support.edge import TARGET

pytestmark = pytest.mark.anyio

E = "https://example.com"
ID = re.compile(r"(?<=hl_click=)[-\w]{40}")


def shape(answer):
    return ID.sub("ID", answer.location)


async def assert_ids_name_the_clicks(edge, admin, answers):
    await edge.recorded()
    batches = list(map(Batch.decode, edge.batches))
    clicks = [
        (link_id, microseconds(time))
        for batch in batches
        for link_id, time in zip(batch.link_ids, batch.times, strict=True)
    ]
    opened = [admin.services.conversions.click_ids.open(ID.search(a.location)[0]) for a in answers]
    assert opened == clicks
    assert len(set(clicks)) == len(clicks)
    assert {answer.headers["cache-control"] for answer in answers} == {"private, no-store"}


async def test_the_id_goes_before_the_fragment_of_whichever_target_is_chosen(edge, admin):
    rule = {"when": {"language": ["de"]}, "url": f"{E}/de?x=%2f#top"}
    cases = [
        ({"url": f"{E}/", "status_code": 301}, f"{E}/?hl_click=ID"),
        ({"url": f"{E}/#/cart?x=1"}, f"{E}/?hl_click=ID#/cart?x=1"),
        ({"url": f"{E}/?hl_click=pasted&a=1"}, f"{E}/?a=1&hl_click=ID"),
        ({"rules": [rule]}, f"{E}/de?x=%2f&hl_click=ID#top"),
        ({"split": [{"url": f"{E}/arm", "weight": 1}]}, f"{E}/arm?hl_click=ID"),
        ({"max_clicks": 5}, f"{TARGET}?hl_click=ID"),
    ]
    answers = []
    for number, (fields, expected) in enumerate(cases):
        await edge.create(f"c{number}", track_conversions=True, **fields)
        for _ in range(2):
            answers.append(await edge.visit(f"/c{number}", accept_language="de"))
            assert shape(answers[-1]) == expected
    await assert_ids_name_the_clicks(edge, admin, answers)


async def test_a_visit_that_is_no_click_gets_no_id(edge):
    await edge.create(track_conversions=True, status_code=308)
    for method, headers in [("HEAD", {}), ("PUT", {}), ("GET", {"sec_purpose": "prefetch"})]:
        answer = await edge.visit("/a", method, **headers)
        assert (answer.location, answer.headers["cache-control"]) == (TARGET, "private, no-store")
    assert "hl_click" not in (await edge.visit("/a+")).text
    assert await edge.recorded() == 0


async def test_a_visitors_own_id_is_forwarded_only_by_a_link_that_adds_none(edge):
    await edge.create(track_conversions=True, forward_query=True)
    for name in ("hl_click", "hl%5Fclick", "HL_CLICK", "hl.click", "hl_click[]"):
        answer = await edge.visit(f"/a?x=%2f&{name}=forged&hl_clicks=2")
        assert shape(answer) == f"{TARGET}?x=%2f&hl_clicks=2&hl_click=ID"
    assert (await edge.visit("/a?hl_click=forged", "HEAD")).location == TARGET
    await edge.edit("/links/a", track_conversions=False)
    assert (await edge.visit("/a?hl_click=1")).location == f"{TARGET}?hl_click=1"


@pytest.mark.parametrize("typed", [{}, {"password": "right"}], ids=["open", "password"])
async def test_both_taps_of_a_double_tap_get_the_id_of_their_one_click(edge, admin, clock, typed):
    await edge.create(track_conversions=True, max_clicks=1, **typed)
    hidden = re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', (await edge.visit("/a+")).text)
    form = urlencode([*hidden, *typed.items()]).encode()
    first = await edge.visit("/a", "POST", form)
    clock.now += 0.3
    assert (await edge.visit("/a", "POST", form)).location == first.location
    await assert_ids_name_the_clicks(edge, admin, [first])


@pytest.mark.parametrize(
    "settings", [{"cdn": "varnish", "cdn_urls": "http://127.0.0.1:9", "cdn_hot_links": True}]
)
async def test_a_link_that_was_offered_to_the_cdn_is_not_cached_once_it_tracks(edge, admin, clock):
    link = await edge.create()
    edge.parts.links.hot_links.cdn_until[int(link["id"])] = clock() + 3600
    assert "s-maxage" in (await edge.visit("/a", "HEAD")).headers["cache-control"]
    await edge.edit("/links/a", track_conversions=True)
    assert int(link["id"]) in edge.parts.links.hot_links.cdn_until
    await assert_ids_name_the_clicks(edge, admin, [await edge.visit()])
