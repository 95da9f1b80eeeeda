"""How fast links may be made, with an account and without."""

import pytest

pytestmark = pytest.mark.anyio

E = "https://example.com"
PUBLIC = {"anonymous": True, "trusted_proxies": "127.0.0.1"}


def links(count):
    return [{"url": f"{E}/{n}"} for n in range(count)]


async def anonymously(api, address="192.0.2.1", **fields):
    headers = {"Authorization": "", "X-Forwarded-For": address}
    return await api.post("http://admin/public/links", json={"url": E, **fields}, headers=headers)


@pytest.mark.parametrize("settings", [{"create_rate": 2}])
async def test_each_user_has_a_rate_with_twice_the_burst_and_a_batch_costs_its_size(staff, clock):
    user, other = await staff.join("member"), await staff.join("member")
    second_key = await user.make_key()
    assert await user.status("POST", "/links/batch", links=links(3)) == 200
    held = await second_key("POST", "/links/batch", links=links(4))
    assert (held.status_code, held.headers["retry-after"]) == (429, "2")
    assert [await each.status("POST", "/links", url=E) for each in (user, user, other)] == [
        201,
        429,
        201,
    ]
    clock.now += 2
    assert await user.status("POST", "/links/batch", links=links(4)) == 200


@pytest.mark.parametrize("settings", [{"create_rate": 2}])
async def test_a_batch_that_can_never_fit_is_told_so_and_costs_nothing(api):
    refused = await api.post("/links/batch", json={"links": links(5)})
    assert (refused.status_code, "at most 4" in refused.json()["detail"]) == (422, True)
    assert (await api.post("/links/batch", json={"links": links(4)})).status_code == 200


@pytest.mark.parametrize("settings", [{"create_rate": 1}])
async def test_many_accounts_on_one_address_share_a_limit(staff):
    users = [await staff.join("member") for _ in range(6)]
    statuses = [await user.status("POST", "/links/batch", links=links(2)) for user in users]
    assert statuses == [200] * 5 + [429]


@pytest.mark.parametrize(("settings", "allowed"), [({}, 2), ({"create_rate": 0}, 3)])
async def test_the_default_burst_is_two_full_batches(api, allowed):
    answers = [await api.post("/links/batch", json={"links": links(1000)}) for _ in range(3)]
    assert [answer.status_code for answer in answers].count(200) == allowed


async def test_anonymous_creation_is_off_by_default(api):
    form = await api.get("http://admin/public/")
    assert (form.status_code, (await anonymously(api)).status_code) == (404, 404)


@pytest.mark.parametrize("settings", [PUBLIC])
async def test_an_address_gets_ten_anonymous_links_a_minute(api, clock):
    answers = [await anonymously(api, url=f"{E}/{n}") for n in range(11)]
    assert [answer.status_code for answer in answers] == [201] * 10 + [429]
    assert answers[-1].headers["retry-after"] == "6"
    form = await api.post(
        "http://admin/public/", data={"url": E}, headers={"X-Forwarded-For": "192.0.2.1"}
    )
    assert (form.status_code, f'value="{E}"' in form.text) == (429, True)
    assert (await anonymously(api, "192.0.2.2")).status_code == 201


@pytest.mark.parametrize("settings", [PUBLIC])
async def test_an_anonymous_link_is_only_a_screened_target_and_never_somebody_elses(api):
    theirs = (await api.post("/links", json={"url": E})).json()
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example"})
    for fields in ({"code": "bank"}, {"password": "a"}, {"max_clicks": 1}, {"url": "bad.example"}):
        assert [(await anonymously(api, **fields)).json()["field"]] == list(fields)
    made = (await anonymously(api)).json()
    assert (made.keys(), made["code"] == theirs["code"]) == ({"code", "short_url", "url"}, False)
    assert [link["code"] for link in (await api.get("/links?owner=0")).json()["items"]] == [
        made["code"]
    ]


@pytest.mark.parametrize("settings", [PUBLIC])
async def test_another_sites_page_cannot_make_links_through_its_visitors(api):
    sent = {"content": b'{"url": "example.com"}', "headers": {"Sec-Fetch-Site": "cross-site"}}
    for path in ("", "links"):
        assert (await api.post(f"http://admin/public/{path}", **sent)).status_code == 403
