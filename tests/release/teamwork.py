"""The part of the made-up installation that releases have had since 0.2.0.

Much of it is used through something that was handed out, such as a click id or an invitation's
address. Those are recorded too, since they must keep working.
"""

from unittest.mock import patch

import pyotp

from hopline.core.clock import MINUTE
from tests.support.campaigns import Campaigns, customers
from tests.support.console import Console
from tests.support.logos import logo_file
from tests.support.shares import clicks_on, read, share
from tests.support.signing_in import enrol, new_team
from tests.support.staff import PASSWORD, Holder, Staff

TEAM = "Print"
SHOP = "https://shop.example"
POSTER = {
    "url": f"{SHOP}/poster",
    "title": "秋季促销海报",
    "tags": ["poster"],
    "aliases": ["海报", "autumn/poster"],
    "external_id": "007",
    "utm": {"source": "print"},
    "track_conversions": True,
    "forward_path": True,
    "card": {"title": "Autumn", "image": f"{SHOP}/card.png"},
}
ORDER = {"name": "purchase", "amount": "19.90", "currency": "CNY"}
WEBHOOK = {"url": "https://receiver.invalid/", "events": ["link.created", "conversion.created"]}
# The search index takes links in blocks, so these fill some.
CAMPAIGN_ROWS = 20


async def fill(admin, api, edge, clock):
    """Store one of everything, and return what was handed out."""

    async def post(path, **body):
        return (await api.post(path, json=body)).raise_for_status().json()

    manager = await Staff(api, "colleague").join("member")
    team = await new_team(api, TEAM, manager=manager)
    poster = await manager.shorten("poster", team=team, **POSTER)
    campaign = await Campaigns(api).create(customers(CAMPAIGN_ROWS), manager, team=team)
    webhook = await post("/webhooks", **WEBHOOK)
    for code in ("trashed", "erased"):
        await manager.shorten(code, f"{SHOP}/{code}", team=team)
    await edge.caught_up()
    for code in ("trashed", "erased"):
        await edge.visit(f"/{code}")
    click_id = (await edge.visit("/poster?hl_qr=1")).location.partition("hl_click=")[2]
    await edge.hand_over(admin)
    await post("/conversions", click_id=click_id, external_id="order-1", **ORDER)
    for path in ("trashed", "erased?erase=true"):
        (await api.delete(f"/links/{path}")).raise_for_status()
    for path, content in (("files/proof.txt", b"Made up"), ("logo", logo_file())):
        (await api.put(f"/domains/1/{path}", content=content)).raise_for_status()
    await (console := Console(admin)).sign_in(manager)
    app, recovery_codes = await enrol(console, clock)
    _run_background_jobs(admin.worker)
    return {
        "team": team,
        "campaign": campaign["id"],
        "webhook": webhook["id"],
        "key": manager.key["key"],
        "email": manager.user["email"],
        "app secret": app.secret,
        "recovery code": recovery_codes[0],
        "session": console.cookies["hopline_session"],
        "click id": click_id,
        "share": await share(manager, code=poster["code"]),
        "invitation": (await post("/invitations", email="invited@example.com"))["url"],
    }


def _run_background_jobs(worker):
    """Build all that the worker derives: the mirror, rollups, search index and saved filter."""
    worker.mirror.mirror_links()
    store = worker.backends.clicks.storage.store
    with patch.object(store, "_run_length", 1):
        while store.compact():
            pass
    worker.search_indexing.index_links()
    for _ in range(10):
        worker.filter_saver.save_filter()
    worker.webhooks.events.queue_events()


async def observed(admin, api, edge, clock, given):
    """What the holders of the things in `given` would see. It changes the installation."""
    team, campaign, manager = given["team"], given["campaign"], Holder(api, given)
    reads = [f"/teams/{team}/members", f"/stats?team={team}", "/stats?tag=poster", "/tags"]
    reads += [f"/campaigns/{campaign}", "/links?q=促销", "/links?q=c=0007", "/links?deleted=true"]
    reads += ["/links?external_id=007", "/links/poster/conversions", "/shares"]
    seen = {path: (await manager("GET", path)).raise_for_status().json() for path in reads}
    for path in ("/webhooks", f"/webhooks/{given['webhook']}/deliveries", "/invitations"):
        seen[path] = (await api.get(path)).raise_for_status().json()
    seen["sheet"] = await Campaigns(api).sheet({"id": campaign})
    seen["logo"] = (await api.get("/domains/1/logo")).headers["content-type"]
    seen["file"] = (await edge.visit("/proof.txt", host="go.example")).text
    seen["shared clicks"] = clicks_on(await read(admin, given["share"]))
    seen["alias"] = (await edge.visit("/autumn/poster/a")).location.partition("hl_click=")[0]
    order = {"click_id": given["click id"], **ORDER}
    seen["statuses"] = [
        await manager.status("POST", "/conversions", external_id="order-1", **order),
        await manager.status("POST", "/conversions", external_id="order-2", **order),
        await manager.status("POST", "/links/trashed/restore"),
        await manager.status("POST", "/links/erased/restore"),
    ]
    seen["signed in"] = await _ways_of_signing_in(admin, clock, given)
    return seen


async def _ways_of_signing_in(admin, clock, given):
    clock.now += 2 * MINUTE  # A restore uses up the app's next code.
    consoles = {"session": Console(admin), "invitation": Console(admin)}
    await consoles["invitation"].submit(given["invitation"], name="Newcomer", password=PASSWORD)
    consoles["session"].cookies.set("hopline_session", given["session"], "admin.local")
    codes = {"app": pyotp.TOTP(given["app secret"]).at(clock()), "recovery": given["recovery code"]}
    for name, code in codes.items():
        consoles[name] = console = Console(admin)
        await console.sign_in(given["email"])
        await console.submit("/sign-in/two-factor", otp=code)
    return {name: await console.is_signed_in() for name, console in consoles.items()}
