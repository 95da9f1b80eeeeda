"""From a visit at the edge to an order in the report."""

import pytest

pytestmark = pytest.mark.anyio


async def test_an_order_belongs_to_its_own_click_among_those_of_one_moment(edge, api, admin, clock):
    await edge.create(url="https://example.com/?utm_source=sms", track_conversions=True)
    await edge.visit(accept_language="de")
    click_id = (await edge.visit("/a?hl_qr=1", accept_language="zh-CN")).location[-40:]
    order = {"name": "purchase", "external_id": "1", "amount": "19.90", "currency": "EUR"}
    (await api.post("/conversions", json={"click_id": click_id, **order})).raise_for_status()
    await edge.hand_over(admin)
    clock.now += 1

    async def counts(**filters):
        report = (await api.get("/links/a/stats", params=filters)).raise_for_status().json()
        return report["clicks"], report["conversions"]

    assert await counts(utm_source="sms") == (2, 1)
    assert await counts(trigger="qr") == await counts(language="zh-CN") == (1, 1)
    assert await counts(language="de") == (1, 0)
