"""A program that was written against a release keeps working."""

import copy
import json
import re
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import Field, create_model

from hopline.admin.app import api_routes
from hopline.settings import Settings
from tests.release.surface import api_places, breaks, other_places

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/openapi.json"))
DOCUMENT = json.loads((RELEASES[0] / "openapi.json").read_text())
# For each release, the breaks from which users gain, and their names in the changelog.
INTENDED_BREAKS = {
    "0.1.0": {
        "setting recheck_rate has another default": "RECHECK_RATE",
        "setting trusted_proxies has another default": "TRUSTED_PROXIES",
    }
}


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_no_route_field_option_setting_or_metric_of_a_release_is_broken(release):
    old = api_places(json.loads((release / "openapi.json").read_text()))
    old |= json.loads((release / "surface.json").read_text())
    found = breaks(old, api_places(api_routes().openapi()) | other_places())
    assert found == sorted(INTENDED_BREAKS.get(release.name, {}))


def test_every_intended_break_has_an_upgrade_step_in_the_changelog():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    for release, names in INTENDED_BREAKS.items():
        section = changelog.partition(f"### Upgrading from {release}")[2]
        steps = re.split(r"\n#{2,3} ", section)[0]
        assert [name for name in names.values() if f"`{name}`" not in steps] == []


@pytest.mark.parametrize(
    ("schema", "change", "fault"),
    [
        ("NewLink", lambda link: link["properties"].pop("title"), "title is gone"),
        ("NewLink", lambda link: link["required"].append("code"), "code has become required"),
        (
            "NewLink",
            lambda link: link["properties"]["url"].update(maxLength=9),
            "tighter maxLength",
        ),
        ("NewLink", lambda link: link["properties"]["tags"]["anyOf"].pop(), "takes fewer values"),
        (
            "NewLink",
            lambda link: link.update(
                properties=link["properties"] | {"x": {}}, required=["url", "x"]
            ),
            "x is new and required",
        ),
        ("NewLink", lambda link: link["properties"]["url"].update(pattern="a"), "a new pattern"),
        ("Sort", lambda sort: sort.update(const=sort.pop("enum")[0]), "sort takes fewer values"),
        (
            "LinkView",
            lambda link: link["properties"].update(state={"type": "string", "enum": ["live"]}),
            "state has lost a value",
        ),
        ("Sort", lambda sort: sort["enum"].pop(), "sort takes fewer values"),
        ("LinkView", lambda link: link["required"].remove("id"), "id may be left out"),
        ("LinkView", lambda link: link["properties"]["id"].update(type="integer"), "another type"),
        ("LinkView", lambda link: link["properties"].update(x={}), None),
        ("NewLink", lambda link: link["properties"].update(x={}), None),
        ("Sort", lambda sort: sort["enum"].append("x"), None),
    ],
)
def test_a_break_is_told_from_an_addition(schema, change, fault):
    changed = copy.deepcopy(DOCUMENT)
    change(changed["components"]["schemas"][schema])
    found = breaks(api_places(DOCUMENT), api_places(changed))
    assert {each.endswith(fault) for each in found} == ({True} if fault else set())


def test_a_lost_flag_and_a_new_default_are_breaks():
    old, new = other_places(), other_places()
    del new["command hopline import --dry-run"]
    new["setting redirect_status"]["default"] = "301"
    assert breaks(old, new) == [
        "command hopline import --dry-run is gone",
        "setting redirect_status has another default",
    ]


@pytest.mark.parametrize(
    ("name", "field", "fault"),
    [
        ("x", (str, ...), "is new and required"),
        ("google_outage", (Literal["allow"], "allow"), "takes fewer values"),
        ("hot_limit", (Annotated[int, Field(ge=1, le=1000)], 1000), "has a tighter maximum"),
    ],
)
def test_a_setting_that_refuses_what_worked_is_a_break(name, field, fault, monkeypatch):
    old, changed = other_places(), create_model("Changed", __base__=Settings, **{name: field})
    monkeypatch.setattr("tests.release.surface.Settings", changed)
    assert breaks(old, other_places()) == [f"setting {name} {fault}"]
