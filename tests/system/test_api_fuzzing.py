"""Schemathesis makes up requests from the OpenAPI document. None may get a server error."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import KEY, Server, environment

RECEIVER = "https://receiver.invalid/"  # Hopline answers for this ending without asking DNS.


def without_changes_to_webhooks(document):
    """Remove the routes that set a webhook's URL, since the server would resolve and call it.

    Narrowing the field's schema would not do: Schemathesis also sends what a schema forbids.
    """
    for path, operations in document["paths"].items():
        if "webhook" in path:
            kept = {
                method: each for method, each in operations.items() if "requestBody" not in each
            }
            document["paths"][path] = kept
    return document


@pytest.mark.timeout(900)  # the longest test by far, and it grows with the API
def test_no_made_up_request_gets_a_server_error(tmp_path):
    with Server(tmp_path, create_rate=0) as server:
        server.create(code="0")
        server.visit("/report", "POST", b"link=http://localhost/0&reason=spam")
        webhook = {"url": RECEIVER, "events": ["link.created"]}
        server.api.post("/webhooks", json=webhook).raise_for_status()
        document = without_changes_to_webhooks(server.api.get("/openapi.json").json())
        routes = json.dumps(document["paths"])
        assert not any(schema in routes for schema in ("NewWebhook", "WebhookChanges"))
        (tmp_path / "openapi.json").write_text(json.dumps(document))
        command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"]
        command += [f"--url={server.admin_url}", "--checks=not_a_server_error"]
        command += [f"--header=Authorization: Bearer {KEY}", "--seed=1", "--max-examples=15"]
        command += ["--phases=examples,coverage,fuzzing", "--generation-database=none"]
        command += ["--suppress-health-check=all", "--max-redirects=0", "--request-timeout=60"]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment() | {"NO_PROXY": "127.0.0.1"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert len(server.api.get("/audit").json()["items"]) > 10
        assert {each["url"] for each in server.api.get("/webhooks").json()["items"]} <= {RECEIVER}
    assert '"level": "error"' not in server.log
