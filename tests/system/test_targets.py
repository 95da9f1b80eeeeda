"""Targets arrive unchanged, from the API's request to both edges' `Location`."""

import json
import re
import string
from urllib.parse import quote

from tests.support.public_data import public_data
from tests.support.visitors import Visitor

E = "https://example.com"


def round_trip(edges, urls):
    """For each URL the `Location` on which both edges agree, or None if it was refused."""
    results = []
    for start in range(0, len(urls), 1000):
        body = json.dumps({"links": [{"url": url} for url in urls[start : start + 1000]]})
        results += edges[0].api.post("/links/batch", content=body).json()["results"]
    locations = []
    with Visitor(edges[0].port) as first, Visitor(edges[1].port) as second:
        for result in results:
            if "error" in result:
                assert (result["error"]["status"], result["error"]["field"]) == (422, "url")
                locations.append(None)
                continue
            path = f"/{result['link']['code']}"
            assert (
                first.visit(path).location == second.visit(path).location == result["link"]["url"]
            )
            locations.append(result["link"]["url"])
    return locations


def test_nothing_in_a_target_is_decoded_reordered_or_cut(edges):
    urls = [
        f"{E}/find?red+green",
        f"{E}/page?print#top",
        f"{E}/annual%20report.pdf",
        f"{E}/open?token=ab%2fcd%2Bef",
        f"{E}/list?size[]=s&size[]=m&size[]=s",
        f"{E}/editor?#doc/Ab+Cd==",
        f"{E}/100%",
        f"{E}/#" + "a" * 5000,
        f"{E}/".ljust(8192, "a"),
    ]
    assert round_trip(edges, urls) == urls


def test_the_url_standards_own_cases_come_back_as_it_says(edges):
    cases = [
        case
        for case in json.loads(public_data("urltestdata.json").read_text())
        if isinstance(case, dict) and _is_absolute(case)
    ]
    assert len(cases) > 300
    expected = [
        None if case.get("failure") or case["username"] or case["password"] else case["href"]
        for case in cases
    ]
    inputs = [case["input"] for case in cases]
    assert dict(zip(inputs, round_trip(edges, inputs), strict=True)) == dict(
        zip(inputs, expected, strict=True)
    )


def _is_absolute(case):
    match = re.match(r"[\x00-\x20]*(https?:)([/\\]{2})?", case["input"], re.IGNORECASE)
    # Without two slashes, an input with its base's scheme is relative to that base.
    return match and (match[2] or not (case["base"] or "").startswith(match[1].lower()))


def test_real_urls_come_back_with_only_the_changes_that_the_standard_makes(edges):
    urls = public_data("real-urls.txt").read_text().splitlines()
    assert len(urls) > 10_000
    assert round_trip(edges, urls) == list(map(_as_the_standard_says, urls))


def _as_the_standard_says(url):
    """The few rules that these URLs need, written without the parser under test."""
    origin, rest = re.fullmatch(r"(\w+://[^/?#]+)/?(.*)", url).groups()
    return f"{origin.lower()}/{quote(rest, safe=string.punctuation)}"
