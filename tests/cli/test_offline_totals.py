"""A command that runs without a server shows true totals, and leaves the click store free."""

import json
import subprocess
import sys

import pytest

from hopline.cli.client import connect
from hopline.core.errors import HoplineError
from hopline.links.service import totals
from hopline.wiring.admin import open_admin
from tests.support.clicks import batch, click
from tests.support.waiting import PATIENCE


@pytest.fixture
def command(installation, monkeypatch):
    """A command's client. The link `a` has three clicks, of which one has been copied."""
    monkeypatch.setattr(totals, "DEADLINE", PATIENCE)
    monkeypatch.setattr("hopline.cli.client.configure_logs", lambda *_: None)
    with connect(installation.data, may_create=True) as api:
        link = api.call("POST", "/links", {"code": "a", "url": "https://example.com/"})
        with open_admin(installation) as admin:
            clicks = admin.worker.backends.clicks
            visit = click(int(link["id"]))
            clicks.storage.store.add([clicks.import_enricher.enrich(batch(visit))])
            admin.worker.click_jobs.copy_totals()
            clicks.storage.store.add([clicks.import_enricher.enrich(batch(visit, visit))])
        yield api


def exported_totals(api):
    with api.stream("GET", "/exports", {"format": "jsonl"}) as answer:
        return [json.loads(line)["clicks"] for line in answer.iter_lines()]


def test_a_command_that_reads_totals_leaves_the_file_free_for_a_server(command, installation):
    assert command.call("GET", "/links/a")["clicks"] == 3
    assert exported_totals(command) == [3]
    opening = "import duckdb, sys; duckdb.connect(sys.argv[1])"
    file = installation.data / "clicks.duckdb"
    subprocess.run([sys.executable, "-c", opening, file], check=True, timeout=PATIENCE)


def test_an_export_fails_without_the_click_store_that_has_counted_clicks(command, installation):
    (installation.data / "clicks.duckdb").unlink()
    with pytest.raises(HoplineError, match="has no click store"):
        exported_totals(command)
    assert command.call("GET", "/links/a")["clicks"] == 1
