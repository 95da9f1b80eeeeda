"""Every route, for every kind of caller. A new route fails here until it is given its answers."""

import re

import pytest

from tests.support.processes import KEY
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

E = "https://example.com"
LINK = {"url": E}
USER = {"email": "new@example.com", "name": "New", "password": PASSWORD}
# The body, and the status for a viewer, another member, and a key of the links' owner that has
# only links:read. What the paths name belongs to that owner, who is an administrator.
ROUTES = {
    "POST /links": (LINK, 403, 201, 403),
    "POST /links/batch": ({"links": [LINK]}, 403, 200, 403),
    "GET /links": (None, 200, 200, 200),
    "GET /links/{code}": (None, 200, 404, 200),
    "PATCH /links/{code}": ({"title": "Mine"}, 403, 404, 403),
    "DELETE /links/{code}": (None, 403, 404, 403),
    "GET /links/{code}/qr": (None, 200, 404, 200),
    "GET /links/{code}/stats": (None, 200, 404, 200),
    "GET /stats": (None, 200, 200, 200),
    "GET /links/{code}/clicks": (None, 200, 404, 200),
    "GET /clicks": (None, 200, 200, 200),
    "POST /clicks": ({"clicks": []}, 403, 403, 403),
    "GET /hot": (None, 200, 200, 200),
    "PUT /hot/{code}": (None, 403, 403, 403),
    "DELETE /hot/{code}": (None, 403, 403, 403),
    "POST /domains": ({"host": "new.example"}, 403, 403, 403),
    "GET /domains": (None, 200, 200, 200),
    "GET /domains/{domain_id}": (None, 200, 200, 200),
    "PATCH /domains/{domain_id}": ({"root_url": E}, 403, 403, 403),
    "DELETE /domains/{domain_id}": (None, 403, 403, 403),
    "POST /blocks": ({"kind": "domain", "value": "new.example"}, 403, 403, 403),
    "GET /blocks": (None, 403, 403, 403),
    "GET /blocks/{block_id}": (None, 403, 403, 403),
    "PATCH /blocks/{block_id}": ({"enabled": False}, 403, 403, 403),
    "DELETE /blocks/{block_id}": (None, 403, 403, 403),
    "GET /feeds": (None, 403, 403, 403),
    "GET /reports": (None, 403, 403, 403),
    "GET /reports/{report_id}": (None, 403, 403, 403),
    "POST /reports/{report_id}/block": ({}, 403, 403, 403),
    "POST /reports/{report_id}/dismiss": (None, 403, 403, 403),
    "POST /users": (USER, 403, 403, 403),
    "GET /users": (None, 403, 403, 403),
    "GET /users/{user_id}": (None, 403, 403, 403),
    "PATCH /users/{user_id}": ({"password": PASSWORD}, 403, 403, 403),
    "DELETE /users/{user_id}": (None, 403, 403, 403),
    "GET /permissions": (None, 200, 200, 200),
    "POST /roles": ({"name": "new", "permissions": []}, 403, 403, 403),
    "GET /roles": (None, 403, 403, 403),
    "GET /roles/{name}": (None, 403, 403, 403),
    "PATCH /roles/{name}": ({"permissions": []}, 403, 403, 403),
    "DELETE /roles/{name}": (None, 403, 403, 403),
    "POST /keys": ({"name": "new"}, 403, 201, 403),
    "GET /keys": (None, 403, 200, 403),
    "GET /keys/{key_id}": (None, 403, 404, 403),
    "DELETE /keys/{key_id}": (None, 403, 404, 403),
    "GET /imports/limits": (None, 403, 200, 403),
    "POST /imports": (LINK, 403, 200, 403),
    "GET /exports": (None, 200, 200, 200),
    "POST /backups": (None, 403, 403, 403),
    "GET /audit": (None, 403, 403, 403),
    "GET /audit/{entry_id}": (None, 403, 403, 403),
}


@pytest.fixture
async def owner(api, edge, staff):
    owner = await staff.join("admin")
    await owner.shorten("secret", f"{E}/secret")
    await edge.visit("/report", "POST", b"link=sho.rt/secret&reason=spam")
    await owner("POST", "/domains", host="go.example")
    await owner("POST", "/blocks", kind="domain", value="secret.example")
    await owner("POST", "/roles", name="secret", permissions=[])
    return owner


async def walk(api, authorization):
    paths = (await api.get("/openapi.json")).json()["paths"]
    answers = {}
    routes = [(path, method.upper()) for path in paths for method in paths[path]]
    for path, method in routes:
        route = path.removeprefix("/api/v1")
        body = ROUTES[f"{method} {route}"][0]
        address = re.sub(r"{\w+}", "secret", re.sub(r"{\w+_id}", "1", route))
        headers = {"Authorization": authorization}
        answers[f"{method} {route}"] = await api.request(
            method, address, json=body, headers=headers
        )
    assert answers.keys() == ROUTES.keys()
    return answers


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {KEY}x", f"Basic {KEY}", KEY])
async def test_nobody_gets_anything(api, header):
    answers = (await walk(api, header)).values()
    assert {(a.status_code, a.headers["www-authenticate"]) for a in answers} == {(401, "Bearer")}


@pytest.mark.parametrize("column", [1, 2, 3], ids=["viewer", "another member", "narrow key"])
async def test_each_caller_gets_only_what_is_theirs(api, staff, owner, column):
    if column == 3:
        caller = await owner.make_key(permissions=["links:read"])
    else:
        caller = await staff.join(("viewer", "member")[column - 1])
    answers = await walk(api, f"Bearer {caller.key['key']}")
    statuses = {route: answer.status_code for route, answer in answers.items()}
    assert statuses == {route: row[column] for route, row in ROUTES.items()}
    assert any("secret" in answer.text for answer in answers.values()) == (column != 2)


async def test_a_key_without_permissions_can_only_learn_that(api, owner):
    answers = await walk(api, f"Bearer {(await owner.make_key(permissions=[])).key['key']}")
    assert [route for route, a in answers.items() if a.status_code != 403] == ["GET /permissions"]
    assert not any(each["is_granted"] for each in answers["GET /permissions"].json()["items"])


async def test_all_that_the_paths_name_is_there_for_an_administrator(api, owner):
    for route in [route for route in ROUTES if route.startswith("GET")]:
        address = re.sub(r"{\w+}", "secret", re.sub(r"{\w+_id}", "1", route[4:]))
        assert await owner.status("GET", address) == 200, route
