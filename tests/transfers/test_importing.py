import json
from contextlib import ExitStack

import pytest

from hopline.auth.models import OPERATOR
from hopline.core.errors import UnavailableError
from hopline.links.store.links import LinkStore
from hopline.safety.service.screening import TargetScanner
from hopline.safety.store import open_safety_store
from hopline.settings import Settings
from hopline.transfers.models import ImportOptions, ImportProgress
from hopline.transfers.service import importing
from hopline.wiring.links import link_services
from tests.support.link_files import SAMPLES

pytestmark = pytest.mark.anyio

E = "https://example.com"
BITLY = (SAMPLES / "bitly.csv").read_text()


def counts(summary):
    return summary["added"], summary["existing"], summary["refused"]


def causes(summary):
    return {row["line"]: row["error"]["detail"] for row in summary["bad_rows"]}


def notes(summary):
    return {note["code"]: note["detail"] for note in summary["notes"]}


def numbered(count):
    return "code,url\n" + "".join(f"c{number},{E}/{number}\n" for number in range(count))


@pytest.mark.also_sharded
async def test_every_engine_keeps_a_links_past_and_adds_new_clicks_to_it(database, clock, tmp_path):
    async def run(text):
        with services.importer.uploads.upload(OPERATOR) as upload:
            await upload.add(text.encode())
            steps = services.importer.run(
                OPERATOR, upload, ImportOptions(), progress := ImportProgress()
            )
            return [fault async for faults in steps for fault in faults], progress.added

    text = "code,url,title,tags,created,clicks\n"
    text += f"menu,{E}/a,🎉,x,2024-06-01T08:00:00+08:00,100\nMENU,{E}/b,,,,\n,{E}/c,,,,"
    settings = Settings(data=tmp_path, base_url="https://sho.rt")
    screen = TargetScanner(open_safety_store(database), None, False, clock)
    with link_services(settings, database, screen, clock) as services:
        assert [await run(text), await run(text)] == [([], 3), ([], 0)]
        link = await services.reader.get(OPERATOR, "menu")
        assert (link.options.title, link.created_at, link.clicks) == ("🎉", 1717200000, 100)
        for total in (3, 3, 2):
            LinkStore(database).set_clicks([(total, link.id)])
        await services.editor.edit(OPERATOR, "menu", {"tags": ["y"]})
        LinkStore(database).set_clicks([(5, link.id)])
        [[listed]] = [page async for page in services.reader.pages(OPERATOR, tags=["y"])]
        assert (listed.clicks, listed.imported_clicks) == (105, 100)


async def test_a_printed_link_redirects_at_once_on_the_default_domain(send, edge):
    summary = await send(BITLY)
    assert (counts(summary), summary["format"]) == ((3, 0, 0), "Bitly")
    assert "(bit.ly, go.example): 3." in notes(summary)["other_domains"]
    for code in ("3aZk9Qx", "spring"):
        assert (await edge.visit(f"/{code}")).location == f"{E}/open?token=ab%2fcd%2Bef"


async def test_domains_are_set_up_if_that_is_asked_for_and_allowed(send, stored, staff):
    text = f"short url,url\ngo.example/a,{E}\npreview.x.example/b,{E}\ngo.example/c,go.example/a"
    await send(text, await staff.join("moderator"), 403, add_domains=True)
    summary = await send(text, add_domains=True)
    assert notes(summary) == {"new_domains": "New domains: go.example."}
    assert ["previews" in causes(summary)[3], "short link" in causes(summary)[4]] == [True, True]
    assert [link["short_url"] for link in (await stored()).values()] == ["https://go.example/a"]


async def test_good_rows_go_in_and_nothing_that_exists_changes(send, stored, api):
    for code in ("same", "other", "gone"):
        await api.post("/links", json={"url": f"{E}/{code}", "code": code})
    await api.delete("/links/gone")
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example"})
    before = await stored()
    text = f"""code,url,title,expires
        same,{E}/same,New title,
        other,{E}/new,,
        gone,{E}/gone,,
        twice,https://bad.example,,
        twice,{E}/1,,
        twice,{E}/2,,
        twice,{E}/1,,
        a+b,{E},,
        script,javascript:alert(1),,
        loop,https://sho.rt/same,,
        vague,{E},,soon
        ,{E}/no-code,,
        ,{E}/no-code,,"""
    rehearsed = await send(text, dry_run=True)
    assert await stored() == before
    summary = await send(text)
    assert (counts(summary), rehearsed) == ((2, 3, 8), summary | {"dry_run": True})
    wanted = {3: "another target", 4: "deleted", 5: "blocklist", 7: "another target", 9: "'+'"}
    wanted |= {10: "http", 11: "short link", 12: "not a time"}
    assert {
        line: cause for line, cause in wanted.items() if cause in causes(summary)[line]
    } == wanted
    after = await stored()
    assert (after | before, after["twice"]["url"], len(after)) == (after, f"{E}/1", 4)
    assert (counts(await send(text)), await stored()) == ((0, 5, 8), after)


async def test_a_dry_run_remembers_earlier_steps_and_adds_no_domain(send, api, monkeypatch):
    monkeypatch.setattr(importing, "ROWS_PER_STEP", 1)
    text = f"short url,url\na.example/x,{E}/1\nb.example/x,{E}/2\na.example/x,{E}/3\n,{E}\n,{E}"
    summary = await send(text, dry_run=True, add_domains=True)
    assert (counts(summary), list(causes(summary))) == ((3, 1, 1), [4])
    assert notes(summary) == {"new_domains": "New domains: a.example, b.example."}
    assert len((await api.get("/domains")).json()["items"]) == 1


async def test_a_row_without_a_code_is_made_once_even_if_it_has_ended(send):
    text = f"url,expires,max clicks\n{E}/a,2020-01-01,\n{E}/b,,1"
    assert [counts(await send(text)) for _ in range(2)] == [(2, 0, 0), (0, 2, 0)]


async def test_a_protected_link_without_its_hash_is_disabled(send, stored, staff):
    dear = "$argon2id$v=19$m=999999,t=2,p=1$c2FsdHNhbHRzYWx0$" + "a" * 43
    text = f'code,url,password,password_hash\na,{E},secret,\nb,{E},,"{dear}"\nc,{E},no,'
    assert "did not come along: 2." in notes(await send(text))["no_password"]
    states = {code: link["state"] for code, link in (await stored()).items()}
    assert states == {"a": "disabled", "b": "disabled", "c": "active"}


async def test_a_member_owns_what_they_import_and_learns_no_strangers_target(send, stored, staff):
    member, other = await staff.join("member"), await staff.join("member")
    await other.shorten("theirs", E, password="secret")
    summary = await send(f"code,url,owner\nmine,{E},{other.user['email']}\ntheirs,{E},", member)
    assert causes(summary) == {3: "code 'theirs' is taken. Choose another."}
    assert (await stored())["mine"]["owner"] == member.user["id"]


@pytest.mark.parametrize("settings", [{"default_lifetime": "1d", "max_lifetime": "9d"}])
async def test_a_link_in_print_gets_the_longest_life_that_is_allowed(send, admin, clock):
    summary = await send(f"code,url,expires\nold,{E}/old,\n,{E}/new,\nlate,{E},2999-01-01")
    [links] = [page async for page in admin.services.link_reader.pages(OPERATOR)]
    days = {link.options.url: (link.options.expires_at - clock()) / 86400 for link in links}
    assert (days, list(causes(summary))) == ({f"{E}/old": 9, f"{E}/new": 1}, [4])
    assert notes(summary)["lifetime"].endswith(": 2.")


@pytest.mark.parametrize("settings", [{"create_rate": 10}])
async def test_a_members_import_waits_for_the_rate_limit_and_an_administrators_does_not(
    send, staff, clock, monkeypatch
):
    async def sleep(seconds):
        clock.now += seconds

    member, began = await staff.join("member"), clock()
    monkeypatch.setattr("hopline.links.service.create.sleep", sleep)
    assert (counts(await send(numbered(100))), clock() - began) == ((100, 0, 0), 0)
    assert counts(await send(numbered(100).replace("\nc", "\nm"), member)) == (100, 0, 0)
    assert clock() - began == 8


async def test_progress_and_bad_rows_come_as_lines_and_an_outage_stops_it(api, send, monkeypatch):
    def transaction(store):
        if next(commits) is None:
            raise UnavailableError("Down.")
        return real(store)

    real, commits = LinkStore.transaction, iter([1, None, 1, 1])
    monkeypatch.setattr(LinkStore, "transaction", transaction)
    monkeypatch.setattr(importing, "ROWS_PER_STEP", 3)
    text = numbered(6).replace("c1,", "c 1,")
    answer = await api.post("/imports", content=text, headers={"Accept": "application/x-ndjson"})
    bad, progress, last = map(json.loads, answer.text.splitlines())
    assert (bad["bad_row"]["line"], counts(progress["progress"])) == (3, (2, 0, 1))
    assert (counts(last["summary"]), last["summary"]["error"]["status"]) == ((2, 0, 1), 503)
    assert counts(await send(text)) == (3, 2, 1)


@pytest.mark.parametrize("settings", [{"import_size": "1MB"}])
async def test_a_file_past_the_limit_is_refused_unread(api, send):
    async def parts():
        for _ in range(3):
            yield bytes(1 << 20)
        pytest.fail("it was read to its end")

    assert (await api.get("/imports/limits")).json() == {"max_bytes": 1 << 20}
    for headers in ({}, {"Content-Length": str(3 << 20)}):
        answer = await api.post("/imports", content=parts(), headers=headers)
        assert (answer.status_code, answer.json()["code"]) == (413, "too_large")


async def test_a_key_that_is_revoked_during_the_upload_imports_nothing(api, send, stored, staff):
    async def parts():
        yield E.encode()
        await api.delete(f"/keys/{member.key['id']}")

    member = await staff.join("member")
    await send(parts(), member, 401)
    assert await stored() == {}


async def test_only_a_few_imports_run_at_once(admin, send, staff):
    with ExitStack() as running:
        for _ in range(2):
            running.enter_context(admin.services.link_importer.uploads.upload(OPERATOR))
        await send(E, status=503)
        await send(E, await staff.join("member"))
    await send(E)


async def test_bad_options_are_refused_by_name(send):
    for name, value in [("tz", "Mars"), ("encoding", "zlib"), ("date_order", "x")]:
        assert (await send(E, status=422, **{name: value}))["field"] == name


async def test_half_a_surrogate_pair_in_any_place_fails_no_more_than_its_row(send):
    half = "\ud800"
    names = [half, "url", "code", "title", "tags", "domain", "short_url", "owner", "password_hash"]
    links = [{"url": f"{E}/{number}", name: half} for number, name in enumerate(names)]
    for terms in ({"dry_run": True}, {"add_domains": True}):
        assert counts(await send(json.dumps(links, indent=1), **terms)) == (5, 0, 4)


CLOSING_FLAGS = [
    *({name: True} for name in ["has_secret", "deleted", "isDeleted", "is_disabled", "private"]),
    *({name: False} for name in ["active", "is_active", "isPublic", "published"]),
    *({name: "2025-01-01T00:00:00Z"} for name in ["deleted_at", "disabledAt"]),
    *({"secret_key": "x1"}, {"unsafe": 1}, {"status": "trashed"}, {"visibility": "private"}),
    *({"是否删除": "是"}, {"password": {"enabled": True}}, {"active": "until further notice"}),
    # Any one is enough, also beside another that says the opposite.
    *({"banned": False, "disabled": True}, {"has_password": False, "protected": True}),
    *({"enabled": True, "active": False}, {"enabled": True, "deleted": True}),
]
OPEN_FLAGS = [
    {"has_secret": False, "deleted": False, "deleted_at": None, "secret_key": "", "banned": 0},
    {"active": True, "is_public": "yes", "status": "active", "archived": True, "state": "Ohio"},
]


async def test_a_link_that_was_not_open_to_everyone_is_disabled(send, stored):
    flags = CLOSING_FLAGS + OPEN_FLAGS
    links = [{"code": f"c{number}", "url": E} | each for number, each in enumerate(flags)]
    summary = await send(json.dumps(links))
    assert (counts(summary), "(c1, c2," in notes(summary)["not_open"]) == ((len(flags), 0, 0), True)
    enabled = [code for code, link in (await stored()).items() if link["enabled"]]
    assert [flags[int(code[1:])] for code in sorted(enabled)] == OPEN_FLAGS


async def test_no_link_is_refused_for_its_decoration(send, stored):
    cells = {
        "long": {"title": "题" * 1100},
        "zero": {"title": "a\0b"},
        "list": {"title": ["a"]},
        "many": {"tags": [f"t{number}" for number in range(60)]},
        "odd": {"tags": ["x" * 70, "a\tb", [], "\0"]},
        "vague": {"created_at": "last spring"},
        "early": {"created_at": "2999-01-01"},
    }
    text = json.dumps([{"code": code, "url": E} | fields for code, fields in cells.items()])
    summary, links = await send(text), await stored()
    assert counts(summary) == (7, 0, 0)
    assert [links[code]["title"] for code in ("long", "zero", "list")] == ["题" * 1024, "ab", None]
    assert (len(links["many"]["tags"]), links["odd"]["tags"]) == (50, ["x" * 64, "a b"])
    assert (
        links["early"]["created_at"] == links["vague"]["created_at"] == links["odd"]["created_at"]
    )
    assert "(long, zero, list): 3." in notes(summary)["cut_titles"]
    assert "(many, odd): 2." in notes(summary)["cut_tags"]
    assert "(vague, early): 2." in notes(summary)["no_creation_time"]


@pytest.mark.parametrize("step", [1, 2000])
@pytest.mark.parametrize("totals", [(10, 20), (10, 10, 10), (0, 20, 0), (20, 0, 5)])
async def test_equal_rows_without_a_code_keep_all_their_clicks_once(
    send, stored, monkeypatch, totals, step
):
    monkeypatch.setattr(importing, "ROWS_PER_STEP", step)
    rows = [f"{E},{total}" for total in totals]
    text = "\n".join(["url,clicks", *rows])
    rehearsed = await send(text, dry_run=True)
    assert rehearsed == await send(text) | {"dry_run": True}
    links = await stored()
    assert sum(link["clicks"] for link in links.values()) == sum(totals)
    assert counts(await send(text)) == (0, len(totals), 0)
    assert await stored() == links


async def test_a_rows_clicks_are_not_lost_to_an_equal_link_that_was_made_here(api, send, stored):
    await api.post("/links", json={"url": E})
    assert [counts(await send(f"url,clicks\n{E},20")) for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]
    assert sorted(link["clicks"] for link in (await stored()).values()) == [0, 20]


async def test_the_summary_names_links_whose_larger_total_is_not_taken(send):
    await send(f"code,url,clicks\na,{E},10\nb,{E},10")
    summary = await send(f"code,url,clicks\na,{E},10\nb,{E},15")
    assert "(b): 1." in notes(summary)["larger_totals"]


async def test_the_summary_names_links_that_stay_open_though_the_file_closes_them(api, send):
    await send(f"code,url,deleted\na,{E},\nb,{E},\nc,{E},true\nd,{E},")
    await api.post("/links", json={"url": E, "code": "e", "password": "open sesame"})
    rows = [f"a,{E},true,", f"b,{E},,true", f"c,{E},true,", f"d,{E},,", f"e,{E},,true"]
    summary = await send("\n".join(["code,url,deleted,has_secret", *rows]))
    assert summary["existing"] == 5
    assert "(a, b): 2." in notes(summary)["still_open"]


async def test_dubs_and_shlinks_targets_for_systems_and_countries_become_rules(send, stored):
    dub = {"key": "d", "shortLink": "https://sho.rt/d", "qrCode": "", "url": E}
    dub |= {"geo": {"DE": f"{E}/de", "CN": f"{E}/cn", "AT": f"{E}/de"}}
    dub |= {"ios": f"{E}/ios", "android": None}
    plain = dub | {"key": "p", "shortLink": "https://sho.rt/p", "geo": None, "ios": None}
    devices = {"android": f"{E}/android", "ios": None, "desktop": f"{E}/desktop"}
    shlink = {"shortCode": "s", "longUrl": E, "deviceLongUrls": devices}
    assert (await send(json.dumps([dub, plain, shlink])))["bad_rows"] == []
    assert {code: link["rules"] for code, link in (await stored()).items()} == {
        "d": [
            {"when": {"os": ["ios"]}, "url": f"{E}/ios"},
            {"when": {"country": ["DE", "AT"]}, "url": f"{E}/de"},
            {"when": {"country": ["CN"]}, "url": f"{E}/cn"},
        ],
        "p": [],
        "s": [
            {"when": {"os": ["android"]}, "url": f"{E}/android"},
            {"when": {"device": ["desktop"]}, "url": f"{E}/desktop"},
        ],
    }
