import json

from tests.support.processes import run
from tests.support.visitors import visit


def test_an_order_is_recorded_once_with_the_id_from_a_real_edge(server, folder):
    code = server.create(track_conversions=True)["code"]
    click_id = visit(server.port, f"/{code}").location.partition("hl_click=")[2]
    order = ["--click-id", click_id, "--name", "purchase", "--external-id", code]
    for _ in range(2):
        run("conversion", "add", *order, "--amount", "19.90", "--currency", "EUR", cwd=folder)
    listed = json.loads(run("conversion", "list", code, "--json", cwd=folder).stdout)
    assert [(each["external_id"], each["amount"]) for each in listed] == [(code, "19.90")]


def test_a_tracked_qr_code_has_the_mark_of_a_scan(server, folder):
    link = server.create()
    printed = run("qr", link["code"], "--track", cwd=folder).stdout
    assert printed.splitlines()[-1] == link["short_url"] + "?hl_qr=1"
