from unittest.mock import ANY

import pytest

from hopline.links.service.create import MAX_BATCH
from tests.support.console import field_errors, fields_of, text_of

pytestmark = pytest.mark.anyio

E = "https://example.com"
TENDER = [
    f"{E}/find?red+green",
    f"{E}/page?print#top",
    f"{E}/annual%20report.pdf",
    f"{E}/open?token=ab%2fcd%2Bef",
    f"{E}/list?size[]=s&size[]=m&size[]=s",
    f"{E}/editor?#doc/Ab+Cd==",
    f"{E}/?a=1&amp;b=2&copy=3",
    f"{E}/#".ljust(8192, "x"),
]


async def stored(api):
    return (await api.get("/links?sort=created_at&limit=1000")).json()["items"]


async def test_targets_arrive_unaltered(api, console, edge):
    await console.submit("/", url="\r\n".join(TENDER))
    assert [(await edge.visit(f"/{link['code']}")).location for link in await stored(api)] == TENDER


async def test_a_url_gives_a_short_link_and_then_the_same_one(api, console):
    untouched = fields_of(await console.get("/"), "shorten")
    first = await console.submit("/", **untouched | {"url": f" {E}/a\t"})
    second = await console.submit("/", **fields_of(first, "shorten") | {"url": f"{E}/a"})
    [link] = await stored(api)
    assert f"Your short link is ready {link['short_url']} {E}/a" in text_of(first)
    assert f"You had this link already {link['short_url']}" in text_of(second)
    assert fields_of(second, "shorten") == untouched | {"submission_id": ANY}


async def test_every_option_reaches_the_link(api, console, edge):
    await api.post("/domains", json={"host": "go.example"})
    plain = {"url": f"{E}/", "code": "🎉", "domain": "go.example", "title": "Party"}
    times = {"zone": "Asia/Shanghai", "starts_at": "2020-01-01T08:00"}
    times["expires_at"] = "2030-01-01T12:00"
    await console.submit("/", **plain, **times, tags='a，b, "c, d",', max_clicks="3", password="p")
    expected = plain | {"starts_at": "2020-01-01T00:00:00Z", "expires_at": "2030-01-01T04:00:00Z"}
    expected |= {"tags": ["a", "b", "c, d"], "max_clicks": 3, "has_password": True, "enabled": True}
    [link] = await stored(api)
    assert {name: link[name] for name in expected} == expected


async def test_an_error_is_beside_its_field_and_what_was_typed_stays(api, console):
    await api.post("/links", json={"url": E, "code": "taken"})
    for field, text, reason in [
        ("url", "ftp://example.com", "Long URL must start with http://"),
        ("url", " ", "Long URL is empty."),
        ("code", "sale?x=1", "cannot hold '?'"),
        ("code", "taken", "Custom code 'taken' is taken."),
        ("tags", "a," + "b" * 65, "1 to 64 characters"),
        ("max_clicks", "1.5", "Click limit must be a whole number."),
        ("expires_at", "2030-02-30T00:00", "must be a date and a time"),
        ("starts_at", "0001-01-01T00:00", "1970"),
    ]:
        typed = {"url": E, "title": '"><b>', "password": "kept", field: text}
        page = await console.submit("/", **typed)
        assert (page.status_code in (409, 422), list(field_errors(page))) == (True, [field])
        assert reason in field_errors(page)[field]
        assert {name: fields_of(page, "shorten")[name][0] for name in typed} == typed
        assert '<details class="fold" open>' in page.text
    assert len(await stored(api)) == 1


async def test_each_line_fails_alone_and_stays_to_be_put_right(api, console):
    page = await console.submit("/", url=f"{E}/1\r\n\r\nno url\r\n{E}/2\nftp://a", tags="t")
    assert [(link["url"], link["tags"]) for link in await stored(api)] == [
        (f"{E}/1", ["t"]),
        (f"{E}/2", ["t"]),
    ]
    form, text = fields_of(page, "shorten"), text_of(page)
    assert (form["url"], form["tags"]) == (["no url\nftp://a"], ["t"])
    assert "no url This line has a space" in text
    assert "2 short links are ready" in text


async def test_what_is_wrong_for_all_lines_is_said_once(api, console):
    for field, text in [("code", "one"), ("max_clicks", "0"), ("url", f"{E}\n" * (MAX_BATCH + 1))]:
        page = await console.submit("/", **{"url": f"{E}/1\n{E}/2", field: text})
        assert (list(field_errors(page)), page.text.count("field-error")) == ([field], 1)
    assert await stored(api) == []


async def test_a_thousand_long_lines_fit(api, console):
    urls = [f"{E}/{number}?".ljust(2000, "x") for number in range(MAX_BATCH)]
    assert "1,000 short links are ready" in text_of(
        await console.submit("/", url="\r\n".join(urls))
    )
    assert [link["url"] for link in await stored(api)] == urls


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("example.com ", f"{E}/?UTM"),
        (f"{E}/find?red+green&t=ab%2fcd&&s[]=1", f"{E}/find?red+green&t=ab%2fcd&&s[]=1&UTM"),
        (f"{E}/editor?#doc/Ab+Cd==", f"{E}/editor?UTM#doc/Ab+Cd=="),
        (f"{E}/#/page?utm_source=a", f"{E}/?UTM#/page?utm_source=a"),
        (f"{E}/?utm_source=a&utm_term=b&my_utm_source=c", f"{E}/?utm_term=b&my_utm_source=c&UTM"),
    ],
)
async def test_utm_values_leave_the_rest_of_a_target_alone(api, console, target, expected):
    await console.submit("/", url=target, utm_source="微 &#+")
    [tagged] = [link["url"] for link in await stored(api)]
    assert tagged == expected.replace("UTM", "utm_source=%E5%BE%AE%20%26%23%2B")


async def test_utm_values_go_on_every_line(api, console):
    await console.submit("/", url=f"{E}/1\nno url\n{E}/2", utm_medium=" sms ", utm_term="")
    assert [link["url"] for link in await stored(api)] == [f"{E}/{n}?utm_medium=sms" for n in "12"]


async def test_home_is_for_those_who_may_make_links(console_of, staff):
    viewer = await console_of(await staff.join("viewer"))
    assert (await viewer.get("/")).headers["location"] == "/links"
    assert (await viewer.submit("/", url=E)).status_code == 403
    page = await (await console_of(await staff.join_with("links:write"))).submit("/", url=E)
    assert ("is ready" in text_of(page), '="/links' in page.text) == (True, False)


@pytest.mark.parametrize(
    "typed",
    [
        {"url": "https://example.com/a\tTitle"},
        {"url": "https://example.com/a https://example.com/b"},
        {"url": "https://example.com/a\u3000复制此链接打开"},
        {"password": " "},
        {"zone": "America/New_York", "expires_at": "2031-03-09T02:30"},
    ],
)
async def test_what_would_silently_mean_something_else_is_refused(api, console, typed):
    page = await console.submit("/", **{"url": "https://example.com/"} | typed)
    assert list(field_errors(page)) == list(typed)[-1:]
    assert (await api.get("/links")).json()["items"] == []
