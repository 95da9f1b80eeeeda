import json


def test_a_tag_is_listed_renamed_and_removed(hopline):
    hopline("shorten", "example.com/tagged", "--tag", "..", "--tag", "双11/短信")
    renamed = hopline("tag", "rename", "..", "sale", "--team", "personal", "--json")
    assert json.loads(renamed.stdout) == {"name": "sale", "links": 1, "clicks": 0}
    assert hopline("tag", "delete", "双11/短信").returncode == 0
    assert hopline("tag", "list").stdout.split() == ["NAME", "LINKS", "CLICKS", "sale", "1", "0"]
    assert "No link has this tag." in hopline("tag", "delete", "other").stderr
