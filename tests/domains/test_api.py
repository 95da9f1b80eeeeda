import pytest

pytestmark = pytest.mark.anyio

E = "https://example.com"


@pytest.fixture
async def domain(api):
    return (await api.post("/domains", json={"host": "go.example"})).json()


async def test_a_domain_is_added_listed_edited_and_removed(api):
    added = await api.post("/domains", json={"host": " Bücher.Example. ", "root_url": E})
    domain = {"id": "1", "host": "xn--bcher-kva.example", "is_default": False}
    domain |= {"root_url": f"{E}/", "not_found_url": None, "is_reserved": False, "teams": []}
    assert (added.status_code, added.json()) == (201, domain)
    listed = (await api.get("/domains")).json()
    assert listed == {"items": [(await api.get("/domains/0")).json(), domain], "next_cursor": None}
    assert (listed["items"][0]["host"], listed["items"][0]["is_default"]) == ("sho.rt", True)
    edited = await api.patch("/domains/1", json={"root_url": None, "not_found_url": f"{E}/404"})
    assert edited.json() == domain | {"root_url": None, "not_found_url": f"{E}/404"}
    assert (await api.delete("/domains/1")).status_code == 204
    for path in ("/domains/1", "/domains/x"):
        assert (await api.get(path)).status_code == 404


async def test_a_bad_or_taken_host_is_refused(api, domain):
    bad = ["", "https://a.example", "a.example/s", "a b", "me@a.example", "*.a.example", "a:0"]
    bad += ["preview.a.example", "a" * 64 + ".example", "a." * 200 + "example", "a\0.example"]
    taken = ["GO.example:81", "sho.rt"]
    problems = [(await api.post("/domains", json={"host": host})).json() for host in bad + taken]
    assert [problem["status"] for problem in problems] == [422] * len(bad) + [409] * len(taken)
    assert {problem["field"] for problem in problems} == {"host"}


async def test_nothing_may_lead_back_into_any_domain(api, domain):
    for url in ("go.example/a", "http://GO.example./a+", "preview.go.example/a"):
        assert (await api.post("/links", json={"url": url})).json()["code"] == "invalid_url"
    for url in ("go.example", "sho.rt/?a", "sho.rt/a", "ftp://example.com"):
        assert (await api.patch("/domains/1", json={"root_url": url})).json()["field"] == "root_url"
    looping = await api.post("/domains", json={"host": "b.example", "not_found_url": "b.example/x"})
    assert looping.json()["field"] == "not_found_url"


async def test_every_route_of_a_link_takes_its_domain(api, domain):
    on_go = {"domain": "go.example"}
    usual = (await api.post("/links", json={"url": E, "code": "a"})).json()
    link = (await api.post("/links", json={"url": E, "code": "a", **on_go})).json()
    assert (link["domain"], link["short_url"]) == ("go.example", "https://go.example/a")
    await api.post("/links", json={"url": E, "code": "b"}, params=on_go)
    await api.post("/links/batch", json={"links": [{"url": E, "code": "c"}]}, params=on_go)
    for params, codes in [(on_go, "cba"), ({"domain": "sho.rt"}, "a"), ({}, "cbaa")]:
        items = (await api.get("/links", params=params)).json()["items"]
        assert "".join(item["code"] for item in items) == codes
    for route in ("", "/stats", "/qr"):
        found = [(await api.get(f"/links/b{route}", params=p)).status_code for p in (on_go, {})]
        assert found == [200, 404]
    assert (await api.patch("/links/a", json={"title": "t"}, params=on_go)).json()["id"] == link[
        "id"
    ]
    assert (await api.delete("/domains/1")).json()["code"] == "domain_in_use"
    await api.delete("/links/a", params=on_go)
    assert (await api.get("/links/a")).json() == usual


async def test_an_unknown_or_misspelt_domain_never_falls_back_to_the_default(api):
    await api.post("/links", json={"url": E, "code": "a"})
    answers = [
        await api.delete("/links/a?domain=other.example"),
        await api.delete("/links/a?domian=other.example"),
        await api.post("/links", json={"url": E, "domain": "other.example"}),
        await api.post("/links?domian=other.example", json={"url": E}),
        await api.get("/links?domain=other.example"),
    ]
    assert [answer.status_code for answer in answers] == [404, 422, 422, 422, 422]
    assert len((await api.get("/links")).json()["items"]) == 1


@pytest.mark.parametrize("settings", [{"base_url": f"http://sho.rt/s{end}"} for end in ("", "/")])
async def test_every_domain_has_the_base_path_and_its_own_port(api):
    await api.post("/domains", json={"host": "go.example:8443"})
    links = [{"url": E, "code": "abc", "domain": domain} for domain in (None, "go.example")]
    results = (await api.post("/links/batch", json={"links": links})).json()["results"]
    short_urls = [result["link"]["short_url"] for result in results]
    assert short_urls == ["http://sho.rt/s/abc", "http://go.example:8443/s/abc"]
