"""The files that a domain serves, from their upload to an edge's answer."""

import pytest

from hopline.core.errors import UnavailableError
from hopline.domains import files
from hopline.domains.store import DomainStore
from hopline.storage.database import SqliteDatabase
from tests.support.console import field_errors, text_of

pytestmark = pytest.mark.anyio

APPLE, ANDROID = ".well-known/apple-app-site-association", ".well-known/assetlinks.json"
WECHAT = "MP_verify_a1B2c3.txt"
APPS = (
    '{"applinks": {"details": [{"appIDs": ["A1.com.example"], "comment": "春季活动的链接"}]}}\r\n'
)
JSON, TEXT = "application/json", "text/plain; charset=utf-8"
LINK = {"url": "https://example.com/"}


async def put(api, path, content="a1B2c3", domain=0):
    return await api.put(f"/domains/{domain}/files/{path}", content=content)


@pytest.mark.parametrize("settings", [{}, {"base_url": "https://sho.rt/s"}], ids=["root", "path"])
async def test_each_file_is_served_unchanged_as_json_or_text(api, edge, installation):
    served = {
        APPLE: (APPS, JSON),
        ANDROID: ("[]", JSON),
        WECHAT: ("1234", TEXT),
        ".well-known/matrix/server": ('{"m.server": "example.com"}', JSON),
        ".well-known/page.html": ("<script>alert(1)</script>", TEXT),
        "robots.txt": ("User-agent: *\nDisallow: /\n", TEXT),
    }
    for path, (content, _) in served.items():
        assert (await put(api, path, content)).json()["url"] == f"https://sho.rt/{path}"
    await edge.caught_up()
    for path, (content, media_type) in served.items():
        for root in {"/", installation.public_url.removeprefix("https://sho.rt").rstrip("/") + "/"}:
            answer = await edge.visit(f"{root}{path}?from=apple", host="sho.rt")
            assert (answer.status, answer.text) == (200, content)
            assert answer.headers["content-type"] == media_type
            assert answer.headers["x-content-type-options"] == "nosniff"
        stored = await api.get(f"/domains/0/files/{path}")
        assert (stored.text, stored.headers["content-type"]) == (content, media_type)
    assert (await edge.visit(f"/{WECHAT}", "HEAD")).headers["content-length"] == "4"
    assert (await edge.visit(f"/{WECHAT}", "POST")).status == 405
    assert await edge.recorded() == 0


async def test_a_file_belongs_to_one_domain_and_follows_its_changes(api, edge):
    async def served(host):
        await edge.caught_up()
        answer = await edge.visit(f"/{WECHAT}", host=host)
        return answer.text if answer.status == 200 else answer.status

    await api.post("/domains", json={"host": "go.example"})
    await put(api, WECHAT, "one", domain=1)
    assert [await served(host) for host in ("www.go.example", "sho.rt")] == ["one", 404]
    await put(api, WECHAT, "two", domain=1)
    assert await served("go.example") == "two"
    [listed] = (await api.get("/domains/1/files")).json()["items"]
    assert (listed["path"], listed["size"]) == (WECHAT, 3)
    deletions = [await api.delete(f"/domains/1/files/{WECHAT}") for _ in range(2)]
    assert [each.status_code for each in deletions] == [204, 404]
    assert await served("go.example") == 404
    await put(api, WECHAT, "three", domain=1)
    await api.delete("/domains/1")
    assert await served("go.example") == 404
    assert (await put(api, WECHAT, domain=1)).status_code == 404


async def test_files_are_served_in_an_outage(api, edge, monkeypatch):
    def fail(*arguments):
        raise UnavailableError("down")

    await put(api, WECHAT)
    await edge.caught_up()
    for name in ("reading", "fetch"):
        monkeypatch.setattr(SqliteDatabase, name, fail)
    monkeypatch.setattr("hopline.storage.sqlite.HeldFile.data_version", fail)
    assert [(await edge.visit(path)).status for path in (f"/{WECHAT}", "/other.txt")] == [200, 503]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_a_file_is_served_as_utf_8_however_it_was_saved(encoding):
    for path, text in [(APPLE, APPS), (WECHAT, "a1B2c3")]:
        assert files.check_content(path, text.encode(encoding)) == text.encode()


def test_a_name_that_a_browser_or_an_editor_changed_finds_its_path():
    for path, names in {
        APPLE: ["apple-app-site-association (2)", "apple-app-site-association.txt"],
        ANDROID: ["AssetLinks.JSON", "assetlinks.json.txt", "assetlinks(1).json"],
        WECHAT: ["MP_verify_a1B2c3.TXT", "MP_verify_a1B2c3.txt.txt"],
    }.items():
        assert set(map(files.usual_path, names)) == {path}


async def test_bad_paths_and_contents_are_refused_with_the_cause(api):
    paths = ["a.html", "a/b.txt", ".well-known/", ".well-known/%2e%2e/a", "a%00.txt", "验.txt"]
    for path in [*paths, ".well-known/acme-challenge/a", "a" * 252 + ".txt", "a.txt%0A"]:
        assert (await put(api, path)).status_code in (404, 422), path
    for path, content, cause in [
        (APPLE, '{\n"a": 1,\n}', "not valid JSON at line"),
        (APPLE, '{"a": NaN}', "not valid JSON"),
        (APPLE, "[" * 100_000, "not valid JSON"),
        (APPLE, "[]", "JSON object"),
        (ANDROID, "{}", "JSON list"),
        (WECHAT, "", "empty"),
        (WECHAT, b"\x89PNG\r\n\x1a\n", "not plain text"),
        (WECHAT, r"{\rtf1 a1B2c3}", "not plain text"),
    ]:
        problem = (await put(api, path, content)).json()
        assert (problem["status"], cause in problem["detail"]) == (422, True), problem
    assert (await api.get("/domains/0/files")).json()["items"] == []


async def test_files_are_bounded_in_size_and_number(api, monkeypatch):
    sizes = (files.MAX_FILE_BYTES + 1, files.MAX_FILE_BYTES)
    assert [(await put(api, "a.txt", "a" * size)).status_code for size in sizes] == [413, 200]
    for limit, value in [("MAX_FILES_OF_A_DOMAIN", 1), ("MAX_FILES", 1), ("MAX_TOTAL_BYTES", 9)]:
        with monkeypatch.context() as patch:
            patch.setattr(files, limit, value)
            assert (await put(api, "a.txt", "replaced")).status_code == 200
            assert (await put(api, "b.txt")).json()["code"] == "too_many_files"
    assert len((await api.get("/domains/0/files")).json()["items"]) == 1


async def test_a_file_never_takes_the_path_of_a_link(api):
    await api.post("/links", json=LINK | {"code": "menu.txt", "aliases": ["Card.txt"]})
    for path in ("menu.txt", "MENU.txt", "Card.txt"):
        assert (await put(api, path)).json()["code"] == "code_taken"
    await api.delete("/links/menu.txt")
    for path in ("menu.txt", "Card.txt"):
        assert (await put(api, path)).status_code == 200
        assert (await api.post("/links/menu.txt/restore")).status_code == 409
        await api.delete(f"/domains/0/files/{path}")
    assert (await api.post("/links/menu.txt/restore")).status_code == 200


async def test_a_link_never_takes_the_path_of_a_file(api):
    await put(api, WECHAT)
    await api.post("/links", json=LINK | {"code": "a"})
    for name in (WECHAT, WECHAT.lower()):
        for field, value in [("code", name), ("aliases", [name])]:
            made = await api.post("/links", json=LINK | {field: value})
            edited = await api.patch("/links/a", json={field: value})
            for problem in (made.json(), edited.json()):
                assert (problem["code"], problem["field"]) == ("code_taken", field)
    assert (await api.post("/links", json=LINK | {"code": "other.txt"})).status_code == 201


async def test_each_change_is_logged_once(api):
    for content in ("a", "a", "b"):
        await put(api, "a.txt", content)
    await api.delete("/domains/0/files/a.txt")
    entries = (await api.get("/audit?kind=domain")).json()["items"]
    a, b = "a.txt sha256:ca978112ca1b", "a.txt sha256:3e23e8160039"
    changes = [tuple(entry["changes"]["file"].values()) for entry in entries]
    assert changes == [(b, None), (a, b), (None, a)]


async def test_the_console_finds_a_files_path_from_its_name(api, console):
    async def upload(name, content, path=""):
        form = {"form_token": await console.form_token(), "path": path}
        return await console.post("/domains/0/files", data=form, files={"file": (name, content)})

    await upload("apple-app-site-association.json", APPS.encode())
    await upload("MP_verify_a1B2c3 (1).txt", b"a1B2c3")
    page = await console.follow(await upload("android.json", b"[]", f"/{ANDROID}"))
    listed = (await api.get("/domains/0/files")).json()["items"]
    assert [file["path"] for file in listed] == [APPLE, ANDROID, WECHAT]
    assert f"/{WECHAT}" in text_of(page)
    assert "128 KB" in field_errors(await upload("a.txt", b"a" * (2 << 20)))["file"]
    refused = await upload("a.txt", b"a", "a.html")
    assert ("path" in field_errors(refused), 'value="a.html"' in refused.text) == (True, True)
    for _ in range(2):  # as from two tabs
        page = await console.follow(
            await console.submit("/domains/0/files/delete", file_path=WECHAT)
        )
    assert WECHAT not in text_of(page)
    assert f"File {WECHAT} sha256:" in text_of(await console.get("/audit?kind=domain"))


def test_every_engine_stores_files_and_logos_whole(database):
    store, content = DomainStore(database), "é".encode() * (files.MAX_FILE_BYTES // 2)
    with store.transaction() as transaction:
        for path in ("a.txt", "A.txt", "a.txt"):
            transaction.assets.put_file(0, path, content, 1.0)
        transaction.assets.put_logo(0, bytes(1 << 20), 1.0)
    with store.assets() as assets:
        listed = assets.files(0)
        assert [(file.path, file.size) for file in listed] == [
            (path, len(content)) for path in ("A.txt", "a.txt")
        ]
        assert dict(assets.contents([listed[0].id])) == {listed[0].id: content}
        assert (assets.totals(), assets.logo(0)) == ((2, 2 * len(content)), bytes(1 << 20))
        assert assets.code_in_use(0, {"a.txt"}) is None
    with store.transaction() as transaction:
        transaction.assets.clear(0)
        assert (transaction.assets.totals(), transaction.assets.logo(0)) == ((0, 0), None)
