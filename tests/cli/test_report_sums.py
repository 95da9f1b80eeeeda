"""The commands account for every click, and select by several tags."""

import json

import pytest

from tests.support.processes import run

E = "https://example.com"
LOGGED_HIT = (
    '203.0.113.9 - - [02/Mar/2026:01:30:00 +0800] "GET /a HTTP/1.1" 302 0 "-" "Mozilla/5.0" hit'
)


def test_stats_has_a_line_for_imported_totals_and_a_row_for_other_referrers(tmp_path):
    def hopline(*arguments, typed=""):
        result = run(*arguments, cwd=tmp_path, typed=typed, data=tmp_path / "data")
        assert result.returncode == 0, result.stderr
        return [" ".join(line.split()) for line in result.stdout.splitlines()]

    click = {"time": "2026-03-01T17:30:00Z", "code": "a"}
    clicks = [json.dumps(click | {"referer": f"site{number}.example"}) for number in range(300)]
    hopline("import", "-", typed=f"code,url,clicks\na,{E},1000\n")
    hopline("clicks", "import", "-", typed="\n".join([*clicks, LOGGED_HIT]))
    lines = hopline("stats")
    assert "clicks 301" in lines
    assert "imported 700 more clicks, which have no dates or details" in lines
    assert lines[lines.index("referrers") + 6] == "296 Others"
    later = ("--from", "2026-03-02T00:00:00Z", "--to", "2026-03-03T00:00:00Z", "--trigger", "")
    assert "clicks 0 before: 301" in hopline("stats", *later, "--compare")


def test_repeated_tags_select_the_links_with_all_of_them(hopline):
    for name, tags in {"both": ["spring", "email"], "one": ["email"]}.items():
        rows = f'url,tags,clicks\n{E}/{name},"{",".join(tags)}",{len(tags)}\n'
        assert hopline("import", "-", typed=rows).returncode == 0
    both = ("--tag", "spring", "--tag", "email")
    for command in ("list", "export"):
        output = hopline(command, *both).stdout
        assert (f"{E}/both" in output, f"{E}/one" in output) == (True, False)
    assert json.loads(hopline("stats", "--json", *both).stdout)["imported_clicks"] == 2


@pytest.mark.parametrize(
    ("command", "option"), [("stats", "--country"), ("list", "--owner"), ("export", "--domain")]
)
def test_a_second_value_for_a_filter_is_refused_and_not_used_alone(hopline, command, option):
    result = hopline(command, option, "de", f"{option}=fr")
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{option} must be given only once" in result.stderr
