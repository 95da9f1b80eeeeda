"""Shlink's API, driven by its official client."""

import subprocess
import uuid
from pathlib import Path

import pytest

from tests.support.prerequisites import find_installed, find_program, require_version
from tests.support.staff import PASSWORD
from tests.support.visitors import BROWSER
from tests.support.waiting import PATIENCE


@pytest.fixture
def key(server):
    """A new user's, who sees no other test's links."""

    def post(path, **body):
        return server.api.post(path, json=body).raise_for_status().json()

    name = f"sdk-{uuid.uuid4().hex[:8]}"
    post("/roles", name=name, permissions=["links:read", "links:write", "domains:write"])
    user = post("/users", email=f"{name}@example.com", name=name, password=PASSWORD, roles=[name])
    return post("/keys", name=name, user_id=user["id"])["key"]


def test_the_official_sdk_does_what_the_web_client_does(server, key):
    sdk = find_installed("shlink") / "node_modules/@shlinkio/shlink-js-sdk"
    node = require_version(find_program("node"), "18")
    given = {
        "SDK": sdk.as_uri(),
        "ADMIN_URL": server.admin_url,
        "PUBLIC_URL": f"http://127.0.0.1:{server.port}",
        "KEY": key,
        "BROWSER": BROWSER,
        "PATIENCE": str(PATIENCE),
    }
    command = [node, Path(__file__).with_suffix(".mjs")]
    run = subprocess.run(
        command, env=given, capture_output=True, text=True, timeout=5 * PATIENCE, check=False
    )
    assert run.stdout == "done\n", run.stderr
    query = {"apiKey": key, "longUrl": "example.com"}
    assert server.api.get(f"{server.admin_url}/rest/v3/short-urls/shorten", params=query).is_success
    assert key not in server.log
