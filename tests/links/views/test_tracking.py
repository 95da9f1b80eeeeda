"""UTM values, the external id and conversion tracking in the console's forms."""

import pytest

from tests.support.console import field_errors, fields_of, text_of

pytestmark = pytest.mark.anyio

E = "https://example.com"
# The term is in GBK, and the content has a line end, so no field can show them as they are.
UTM = "utm_source=a+b&utm_term=%D6%D0&utm_content=1%0A2"


@pytest.fixture
async def form(api, console):
    link = {"code": "a", "url": f"{E}/old?id=1&{UTM}", "external_id": "007"}
    (await api.post("/links", json=link)).raise_for_status()
    return fields_of(await console.get("/links/a"), "options")


async def stored(api):
    return (await api.get("/links/a")).json()


@pytest.mark.parametrize(
    ("typed", "target"),
    [
        ({"title": "T"}, f"{E}/old?id=1&{UTM}"),
        ({"url": "example.com/new#top"}, f"{E}/new?{UTM}#top"),
        ({"url": f"{E}/old?id=2"}, f"{E}/old?id=2&{UTM}"),
        ({"url": f"{E}/new?utm_source=c"}, f"{E}/new?{UTM.replace('a+b', 'c')}"),
        ({"url": f"{E}/old?id=1&utm_source=a+b"}, f"{E}/old?id=1&utm_source=a+b"),
        ({"utm_medium": " 短 "}, f"{E}/old?id=1&{UTM}&utm_medium=%E7%9F%AD"),
        ({"url": f"{E}/new", "utm_term": "", "utm_content": ""}, f"{E}/new?utm_source=a+b"),
    ],
)
async def test_utm_values_stay_unless_they_are_what_was_edited(api, console, form, typed, target):
    assert form["utm_source"] == ["a b"]
    for _ in range(2):  # as in a double click
        await console.follow(await console.submit("/links/a", **form | typed))
        assert (await stored(api))["url"] == target


async def test_two_tabs_keep_each_others_utm_values_and_target(api, console, form):
    for typed in ({"utm_medium": "sms"}, {"url": f"{E}/new"}, {"utm_campaign": "c"}):
        await console.submit("/links/a", **form | typed)
    assert (await stored(api))["url"] == f"{E}/new?{UTM}&utm_medium=sms&utm_campaign=c"


async def test_a_split_hides_the_utm_fields_and_keeps_their_values(api, console, form):
    await api.patch("/links/a", json={"split": [{"url": f"{E}/b", "weight": 1}]})
    form = fields_of(await console.get("/links/a"), "options")
    await console.follow(await console.submit("/links/a", **form | {"title": "T"}))
    assert (await stored(api))["url"] == f"{E}/old?id=1&{UTM}"


@pytest.mark.parametrize(
    ("typed", "field"),
    [
        ({"utm_term": "x" * 301}, "utm_term"),
        ({"external_id": "x" * 201}, "external_id"),
        ({"track_conversions": "on", "cache_seconds": "5"}, "cache_seconds"),
    ],
)
async def test_a_bad_value_is_shown_beside_its_field(console, form, typed, field):
    assert list(field_errors(await console.submit("/links/a", **form | typed))) == [field]


async def test_the_fields_are_set_filtered_by_and_named_in_the_history(api, console, form):
    await console.submit("/", url=E, code="b", external_id="7", track_conversions="on")
    [made] = (await api.get("/links?external_id=7")).json()["items"]
    assert (made["code"], made["track_conversions"]) == ("b", True)
    listed = text_of(await console.get("/links?external_id=007"))
    assert ("sho.rt/a" in listed, "sho.rt/b" in listed) == (True, False)
    changed = form | {"external_id": "", "track_conversions": "on"}
    history = text_of(await console.follow(await console.submit("/links/a", **changed)))
    assert "External ID 007 → Not set Track conversions No → Yes" in history


async def test_a_campaign_is_named_only_to_those_who_may_see_it(api, console, staff, console_of):
    made = await api.post("/campaigns", params={"name": "<Spring>"}, content=f"url\n{E}/c\n")
    campaign = made.json()["id"]
    [link] = (await api.get(f"/links?campaign={campaign}")).json()["items"]
    paths = f"/links/{link['code']}", f"/links?campaign={campaign}"
    member = await staff.join("member")
    (await api.patch(paths[0], json={"owner": member.user["id"]})).raise_for_status()
    theirs = await console_of(member)
    for path in paths:
        assert "<Spring>" in text_of(await console.get(path))
        page = text_of(await theirs.get(path))
        assert (link["code"] in page, "Spring" in page) == (True, False)
    await api.delete(f"/campaigns/{campaign}/sheet")
    assert "Recipients forgotten" in text_of(await console.get("/audit"))
