import json


def test_a_report_is_shared_listed_and_revoked(hopline):
    short_url = hopline("shorten", "example.com/shared", "--code", "shared/one").stdout.strip()
    assert "/shared?token=" in hopline("share", "add", short_url).stdout
    of_tag = json.loads(
        hopline("share", "add", "--tag", "双11", "--team", "personal", "--json").stdout
    )
    assert (of_tag["tag"], of_tag["team"]) == ("双11", "personal")
    assert hopline("share", "delete", of_tag["id"]).returncode == 0
    assert hopline("share", "list").stdout.splitlines()[1].split()[1:4] == [
        "link",
        "shared/one",
        "active",
    ]
    assert "name one link" in hopline("share", "add", short_url, "--tag", "x").stderr
