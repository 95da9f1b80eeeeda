"""Gives an installation a campaign, a conversion, a shared report and a webhook, to be moved."""

from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from tests.ops.copy.runs import send

TABLES = ("campaigns", "recipients", "conversions", "shares", "webhooks", "webhook_events")
FORGOTTEN_CELL = "a-cell-to-forget"

_SHEET = "客户,手机\n007,+86 138 0000 0000\n008,=1+1\n,no number\n"
_TARGET = "https://example.com/?c={客户}&utm_source=sms"


async def fill_with_campaigns(admin, api, edge):
    """Return the campaign's id, its one click's id, and the shared report's address."""
    # No test runs the job that sends, so the events stay in the outbox.
    events = ["link.created", "conversion.created"]
    await send(api, "POST", "/webhooks", url="https://receiver.invalid/", events=events)
    options = {"name": "春", "url": _TARGET, "id_column": "客户", "track_conversions": True}
    campaign = await _add_campaign(api, _SHEET, options)
    sheet = f"url,note\nhttps://example.com/,{FORGOTTEN_CELL}\n"
    await send(
        api, "DELETE", f"/campaigns/{await _add_campaign(api, sheet, {'name': 'Old'})}/sheet"
    )
    [link] = (await send(api, "GET", "/links?external_id=007"))["items"]
    await edge.caught_up()
    visit = await edge.visit(f"/{link['code']}", accept_language="zh-CN")
    [click_id] = parse_qs(urlsplit(visit.location).query)["hl_click"]
    await edge.hand_over(admin)
    assert (await order(api, click_id, "first")).status_code == 201
    share = await send(api, "POST", "/shares", campaign=campaign)
    address = urlsplit(share["url"])._replace(scheme="", netloc="").geturl()
    return SimpleNamespace(campaign=campaign, click_id=click_id, share=address)


async def _add_campaign(api, sheet, options):
    return (
        (await api.post("/campaigns", params=options, content=sheet))
        .raise_for_status()
        .json()["id"]
    )


async def order(api, click_id, external_id):
    fields = {"name": "order", "external_id": external_id, "amount": "0.10", "currency": "CNY"}
    return await api.post("/conversions", json={"click_id": click_id, **fields})


async def results_of(api, made):
    """Return what the API says about the campaigns, their results and the shared report."""
    lists = [await send(api, "GET", path) for path in ("/campaigns", "/shares")]
    links = await send(api, "GET", f"/links?campaign={made.campaign}")
    stats = await send(api, "GET", f"/stats?campaign={made.campaign}")
    sheet = (await api.get(f"/campaigns/{made.campaign}/sheet")).raise_for_status().text
    assert (stats["clicks"], stats["conversions"]) == (1, 1)
    assert "007,+86 138 0000 0000,https://" in sheet
    return lists, links, stats, sheet


async def assert_still_works(api, made):
    """Assert that old click ids and shared addresses hold. Return the id of a new conversion."""
    (await api.get(api.base_url.join(made.share))).raise_for_status()
    assert (await order(api, made.click_id, "first")).status_code == 200
    second = (await order(api, made.click_id, "second")).json()
    stats = await send(api, "GET", f"/stats?campaign={made.campaign}")
    assert stats["revenue"] == [{"currency": "CNY", "amount": "0.20"}]
    return int(second["id"])
