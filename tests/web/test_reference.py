"""The API's reference."""

import html
import re
import shlex

import pytest

from hopline.web.reference import Reference
from tests.support.company import click_id_for
from tests.support.console import text_of

pytestmark = pytest.mark.anyio


@pytest.fixture
async def document(api):
    return (await api.get("/openapi.json")).json()


async def test_anyone_signed_in_finds_every_route_with_a_command(console_of, staff, document):
    console = await console_of(await staff.join_with())
    overview = await console.get("/reference")
    commands = ""
    for path in set(re.findall(r'href="(/reference/\w+)#', overview.text)):
        commands += html.unescape((await console.get(path)).text)
    for path, operations in document["paths"].items():
        url = "https://admin" + re.sub(r"{(\w+)}", lambda match: match[1].upper(), path)
        for method in operations:
            assert f"curl -X {method.upper()} {url} \\".replace("-X GET ", "") in commands
    assert (await console.get("/reference/nothing")).status_code == 404


async def test_a_route_shows_its_parameters_body_and_response(console):
    text = text_of(await console.get("/reference/links"))
    for words in (
        "limit integer, ≥ 1, ≤ 1000 By default 50",
        "state string | null blocked disabled",
        "url Required string",
        "rules[].when. os string[]",
        "items[]. short_url string",
        "Response 200 image/svg+xml, image/png",
    ):
        assert words in text


async def test_the_api_takes_the_body_of_every_example(admin, api, edge, staff, document):
    for _ in range(2):
        await staff.join("member")
    fields = {"url": "example.org", "code": "1"}
    link = (await api.post("/links", json=fields)).json()
    tagged = {"url": "example.org/tagged", "tags": ["editor"]}  # the NAME in the paths below
    (await api.post("/links", json=tagged)).raise_for_status()
    await edge.visit("/report", "POST", b"link=sho.rt/1&reason=spam")
    subjects, answers = Reference(document, "http://admin", str).routes(), {}
    for route in (route for routes in subjects.values() for route in routes if route.body):
        words = shlex.split(route.curl.replace("\\\n", ""))
        url = re.sub("/[A-Z_]+", "/1", words[3].replace("NAME", "editor"))
        click_id = f'"click_id": "{click_id_for(admin, link["id"])}"'
        body = re.sub('"click_id": "[^"]*"', click_id, words[-1])
        answer = await api.request(words[2], url, content=body)
        answers[route.id] = answer.is_success or answer.text
    assert len(answers) > 10
    assert answers == dict.fromkeys(answers, True)
