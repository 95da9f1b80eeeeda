"""`hopline list`, `show`, `edit` and `delete`."""

import json
import re
import subprocess
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

from hopline.cli.output import fetch_pages
from tests.support.processes import HOPLINE, KEY, environment, run
from tests.support.waiting import PATIENCE, eventually

# Sets the window's title, clears the screen in 7 and 8 bits, and reverses what follows.
HOSTILE = "\x1b]0;x\x07\x1b[2J\x9b2J\u202e\u2066\x7f\r\n\t"
SPELT_OUT = r"\x1b]0;x\x07\x1b[2J\x9b2J\u202e\u2066\x7f\r\n\t"
OBEYED = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@pytest.fixture
def create(server, member):
    def create(url="https://example.com/", **fields):
        headers = {"Authorization": f"Bearer {member['key']}"}
        body = {"url": url, "reuse": False, **fields}
        return server.api.post("/links", json=body, headers=headers).raise_for_status().json()

    return create


@pytest.fixture(scope="module")
def other_domain(server):
    return server.api.post("/domains", json={"host": "other.example"}).json()["host"]


def stored(server, link):
    return server.api.get(f"/links/{link['code']}", params={"domain": link["domain"]})


def test_a_list_is_searched_filtered_and_sorted(hopline, create, server, other_domain):
    links = [
        create("example.com/价格", tags=["Spring"]),
        create(title="Pricing", enabled=False),
        create(domain=other_domain, tags=["spring"]),
    ]
    server.visit(f"/{links[0]['code']}")
    eventually(lambda: stored(server, links[0]).json()["clicks"])
    for arguments, places in [
        ([], [2, 1, 0]),
        (["价格"], [0]),
        (["pricing"], [1]),
        (["--tag", "SPRING"], [2, 0]),
        (["--state", "disabled"], [1]),
        (["--domain", other_domain], [2]),
        (["--sort", "oldest", "--limit", 2], [0, 1]),
        (["--sort", "clicks", "--limit", 1], [0]),
        (["--archived"], []),
    ]:
        done = hopline("list", *arguments, "--json")
        assert [link["id"] for link in json.loads(done.stdout)] == [links[n]["id"] for n in places]
        assert done.stderr == ""


def test_an_administrator_lists_one_users_links(create, server, folder):
    link, _ = create(), server.create()
    email = server.api.get(f"/users/{link['owner']}").json()["email"]
    assert json.loads(run("list", "--owner", email, "--json", cwd=folder).stdout) == [link]


def test_a_long_list_says_where_it_stops_and_ends_quietly_in_a_closed_pipe(hopline, member):
    urls = "".join(f"example.com/{number}/{'x' * 200}\n" for number in range(1100))
    short_urls = hopline("shorten", typed=urls).stdout.split()
    first = hopline("list")
    assert (len(first.stdout.splitlines()), "--all" in first.stderr) == (50, True)
    lines = hopline("list", "--all", "--sort", "oldest").stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == short_urls
    assert len(json.loads(hopline("list", "--limit", 1001, "--json").stdout)) == 1001
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*HOPLINE, "list", "--all"], env=environment(**member), **pipes) as head:
        assert head.stdout.readline()
        head.stdout.close()
        assert (head.wait(PATIENCE), head.stderr.read()) == (1, b"")


def test_a_search_goes_on_past_short_and_empty_pages():
    answers = {"": ([1], "a"), "a": ([], "b"), "b": ([2, 3], "c"), "c": ([4], None)}

    def call(method, path, query):
        items, cursor = answers[query["cursor"]]
        return {"items": items[: int(query["limit"])], "next_cursor": cursor}

    def found(limit):
        api = SimpleNamespace(call=call)
        return [item for page in fetch_pages(api, "/links", {}, limit) for item in page["items"]]

    assert (found(None), found(2)) == ([1, 2, 3, 4], [1, 2])


def test_a_pipe_gets_whole_fields_between_tabs(hopline, create):
    link = create(f"example.com/{'x' * 500}", title="春季\u3000👩\u200d💻", tags=["a", "b"])
    fields = [link["short_url"], "0", "active", link["created_at"], link["url"], link["title"]]
    assert hopline("list").stdout == "\t".join([*fields, "a,b\n"])


def test_a_table_fits_the_terminal_and_never_cuts_a_link(on_terminal, create):
    links = [create(title=HOSTILE), create(f"example.com/{'x' * 500}", title="春" * 99)]
    with on_terminal("list") as terminal:
        assert terminal.finish() == 0
    heading, *rows = terminal.text.splitlines()
    assert heading.split() == ["LINK", "CLICKS", "STATE", "TARGET", "TITLE"]
    assert [f"http://{row.split()[0]}" for row in rows[::-1]] == [e["short_url"] for e in links]
    assert (max(map(cell_len, rows)), OBEYED.search(terminal.text)) == (80, None)


def test_no_command_lets_a_users_text_command_the_terminal(hopline, create):
    code = create(title=HOSTILE, tags=["a\u202eb"])["code"]
    for arguments in (["list"], ["show", code], ["edit", code, "--enable"]):
        text, as_json = hopline(*arguments).stdout, hopline(*arguments, "--json").stdout
        assert SPELT_OUT in text
        assert r"a\u202eb" in text
        assert json.dumps(HOSTILE) in as_json
        assert not OBEYED.search(text + as_json)
    for arguments in (
        ["delete", HOSTILE + "a"],
        ["delete", f"https://a{HOSTILE}/a"],
        ["show", code, HOSTILE],
        ["list", f"--{HOSTILE}"],
        ["qr", code, "--output", f"{HOSTILE}/a.png"],
    ):
        done = hopline(*arguments)
        assert r"\u202e" in done.stderr
        assert not OBEYED.search(done.stdout + done.stderr)


def test_a_link_is_named_by_its_code_or_by_any_form_of_its_short_url(hopline, create, other_domain):
    usual, other = create(code="菜单"), create(code="菜单", domain=other_domain)
    for link, name in [
        (usual, ["菜单"]),
        (usual, [usual["short_url"] + "/?from=a/b#top"]),
        (usual, ["https://an-old-host.example/菜单"]),
        (other, ["菜单", "--domain", other_domain]),
        (other, [other["short_url"] + "+"]),
        (other, [f"preview.{other_domain}/菜单"]),
    ]:
        assert json.loads(hopline("show", *name, "--json").stdout) == link


def test_another_shorteners_url_never_changes_a_link_with_the_same_code(hopline, create, server):
    link = create()
    foreign = f"https://elsewhere.example/{link['code']}"
    for arguments in (["delete", foreign], ["edit", foreign, "--disable"]):
        done = hopline(*arguments)
        assert (done.returncode, "elsewhere.example is not a domain" in done.stderr) == (1, True)
    assert stored(server, link).json() == link


def test_every_field_is_set_shown_and_cleared(hopline, create, server, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Shanghai")
    link = create()
    rule = "os=android country=CN,HK https://example.com/?a=b"
    options = ["--url", "example.com/new", "--title", "T", "--tag", "a", "--tag", "b"]
    options += ["--starts-at", "2020-01-01", "--expires-at", "2999-01-01T12:00", "--max-clicks", 3]
    options += ["--status-code", 307, "--forward-query", "--disable", "--ask-password"]
    options += ["--rule", rule, "--split", "3 example.com/a", "--split", "1 example.com/b"]
    edited = hopline("edit", link["short_url"], *options, typed="open sesame\n").stdout
    assert [line.split(None, 1) for line in edited.splitlines()[:-3]] == [
        ["short_url", link["short_url"]],
        *(["url", "https://example.com/new (unused, because of the split)"], ["title", "T"]),
        *(["tags", "a,b"], ["state", "disabled"], ["clicks", "0"], ["max_clicks", "3"]),
        *(["starts_at", "2020-01-01 00:00:00+08:00"], ["expires_at", "2999-01-01 12:00:00+08:00"]),
        *(["has_password", "yes"], ["status_code", "307"], ["forward_query", "yes"]),
        ["rules", rule],
        *(["split", "3 https://example.com/a"], ["split", "1 https://example.com/b"]),
    ]
    assert hopline("show", link["code"]).stdout == edited
    assert stored(server, link).json()["rules"] == [
        {"when": {"os": ["android"], "country": ["CN", "HK"]}, "url": "https://example.com/?a=b"}
    ]
    fields = ["title", "tags", "starts-at", "expires_at", "max-clicks", "password", "status-code"]
    fields += ["rules", "split"]
    options = [f"--clear={field}" for field in fields] + ["--enable", "--drop-query"]
    hopline("edit", link["code"], *options, "--url", link["url"], "--cache-seconds", 60)
    assert stored(server, link).json()["cache_seconds"] == 60
    cleared = json.loads(hopline("edit", link["code"], "--clear", "cache-seconds", "--json").stdout)
    assert cleared == link | {"updated_at": cleared["updated_at"]}


def test_tags_are_added_and_removed_one_by_one_and_the_rest_stays(hopline, create):
    link = create(title="T", tags=["Old", "kept"])
    options = ["--add-tag", "new", "--add-tag", "kept", "--remove-tag", "old", "--json"]
    edited = json.loads(hopline("edit", link["code"], *options).stdout)
    assert (edited["title"], edited["tags"]) == ("T", ["kept", "new"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["edit", "a"], "name something to change"),
        (["edit", "a", "--clear", "url"], "choose from title"),
        (["edit", "a", "--title", "T", "--clear", "title"], "both set and cleared"),
        (["edit", "a", "--rule", "example.com/?os=ios"], "conditions and a URL"),
        (["edit", "a", "--rule", "os=ios device=mobile"], "conditions and a URL"),
        (["edit", "a", "--split", "example.com"], "a weight and a URL"),
        (["list", "--all", "--limit", 1], "cannot go with"),
        (["show", "https://sho.rt/"], "name a code"),
        (["delete", "a", ".."], "name a code"),
        (["qr", "a", "--output", "a.jpg"], ".svg or .png"),
        (["shorten", "a.example", "b.example", "--code", "a"], "several URLs"),
        (["shorten", "a.example", "-"], "other URLs"),
        (["shorten", "-", "--ask-password"], "both the password and the URLs"),
    ],
)
def test_wrong_usage_is_explained_before_anything_is_done(tmp_path, arguments, message):
    done = run(*arguments, cwd=tmp_path, key=KEY)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in done.stderr


def test_a_script_deletes_unasked_and_one_failure_spares_no_other(hopline, create, server):
    first, second, kept = create(), create(), create()
    done = hopline("delete", first["code"], "unknown", first["short_url"], second["short_url"])
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "hopline: unknown: No link has this code.\n"
    assert [stored(server, link).status_code for link in (first, second, kept)] == [404, 404, 200]


@pytest.mark.parametrize(
    ("keys", "status", "afterwards"), [("y\n", 0, 404), ("\n", 1, 200), ("\x03", 130, 200)]
)
def test_a_terminal_is_shown_the_link_and_asked(
    on_terminal, create, server, keys, status, afterwards
):
    link = create("example.com/menu")
    with on_terminal("delete", link["code"]) as terminal:
        terminal.wait_for("[y/N]")
        terminal.type(keys)
        assert terminal.finish() == status
    assert ("example.com/menu" in terminal.text, "Traceback" in terminal.text) == (True, False)
    assert stored(server, link).status_code == afterwards


def test_yes_spares_the_question(on_terminal, create, server):
    link = create()
    with on_terminal("delete", "--yes", link["code"]) as terminal:
        assert (terminal.finish(), terminal.text) == (0, "")
    assert stored(server, link).status_code == 404


def test_a_full_disk_is_one_line(create, member):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(
            [*HOPLINE, "show", create()["code"]],
            env=environment(**member),
            stdout=full,
            stderr=subprocess.PIPE,
            check=False,
        )
    assert (done.returncode, done.stderr) == (
        1,
        b"hopline: cannot write: No space left on device\n",
    )


def test_utm_values_an_external_id_and_tracking_are_set_found_and_cleared(hopline, create):
    create()
    options = "--utm source=sms --utm utm_term=a=b --external-id 007 --track-conversions"
    short_url = hopline("shorten", "example.com/sale", *options.split()).stdout.strip()
    [link] = json.loads(hopline("list", "--external-id", "007", "--json").stdout)
    assert link["url"] == "https://example.com/sale?utm_source=sms&utm_term=a%3Db"
    shown = hopline("edit", short_url, "--utm", "term=").stdout
    assert re.search(r"sale\?utm_source=sms\n.*external_id +007\ntrack_conv", shown, re.DOTALL)
    options = "--clear utm --clear external-id --no-conversions"
    link = json.loads(hopline("edit", short_url, "--json", *options.split()).stdout)
    assert (link["utm"]["source"], link["external_id"], link["track_conversions"]) == (
        None,
        None,
        False,
    )
    assert "one of source, medium" in hopline("edit", short_url, "--utm", "sms").stderr
    assert "cannot be empty" in hopline("list", "--external-id", "").stderr


def test_a_campaigns_links_are_listed_by_its_name(hopline, create):
    create()
    hopline("campaign", "create", "-", "--name", "春 Sale", typed="url\nhttps://example.com/c\n")
    [link] = json.loads(hopline("list", "--campaign", "春 sale", "--json").stdout)
    assert link["url"] == "https://example.com/c"
    assert "no campaign is named" in hopline("list", "--campaign", "").stderr
