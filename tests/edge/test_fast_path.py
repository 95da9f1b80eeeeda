"""The fast path must say what the router says, and count what it counts."""

import re

import pytest
from msgspec.structs import replace

from hopline.clicks.models.batches import Batch

pytestmark = pytest.mark.anyio

E = "https://example.com"
LINKS = {
    "plain": {},
    "moved": {"status_code": 308, "title": "T", "expires_at": "2999-01-01T00:00:00Z"},
    "ended": {"expires_at": "2001-01-01T00:00:00Z"},
    "later": {"starts_at": "2999-01-01T00:00:00Z"},
    "off": {"enabled": False},
    "locked": {"password": "open sesame"},
    "limited": {"max_clicks": 1000},
    "forwards": {"forward_query": True},
    "cached": {"cache_seconds": 60},
    "routed": {"rules": [{"when": {"language": ["de"]}, "url": f"{E}/de"}]},
    "split": {"split": [{"url": f"{E}/arm", "weight": 1}]},
    "tracks": {"track_conversions": True},
    "tracks-off": {"track_conversions": True, "enabled": False},
    "blocked": {"url": "https://bad.example/"},
}
VISITS = [
    ("/s/{}", "GET", {}),
    ("/s/{}?from=sms", "GET", {"accept_language": "de", "referer": E, "x_forwarded_for": "::2"}),
    ("/s/{}?hl_qr=1", "GET", {}),
    ("/s/{}", "GET", {"sec_purpose": "prefetch"}),
    ("/s/{}", "GET", {"host": "preview.sho.rt"}),
    ("/s/{}", "GET", {"host": "go.example"}),
    ("/s/{}", "HEAD", {}),
    ("/s/{}", "PUT", {}),
    ("/s/{}+", "GET", {}),
    ("/{}", "GET", {}),
]


@pytest.mark.parametrize(
    "settings", [{"base_url": "https://sho.rt/s", "trusted_proxies": "127.0.0.1"}]
)
async def test_the_fast_path_changes_no_answer_and_no_click(edge, api):
    async def walk():
        answers = []
        for code in LINKS:
            for path, method, headers in VISITS:
                answers.append(await edge.visit(path.format(code), method, **headers))
                del answers[-1].headers["date"]
                if location := answers[-1].location:
                    answers[-1].headers["location"] = re.sub(r"(hl_click=).{40}", r"\1", location)
                answers[-1].body = re.sub(rb'name="nonce" value="\w+"', b"", answers[-1].body)
        await edge.recorded()
        clicks = Batch.decode(edge.batches.pop())
        # The clock stands still, so each click with an id is moved to the next free microsecond.
        return answers, replace(clicks, times=[round(time, 2) for time in clicks.times])

    def noted_fast_path(visit):
        if head := fast_path(visit):
            taken.append(visit.target)
        return head

    await api.post("/domains", json={"host": "go.example"})
    for code, fields in LINKS.items():
        await edge.create(code, **fields)
    server_state, fast_path, taken = edge.parts.server_state, edge.parts.server_state.fast_path, []
    server_state.fast_path = lambda visit: None
    await walk()
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example"})
    await edge.caught_up()
    expected, clicks = await walk()
    server_state.fast_path = noted_fast_path
    answers, other_clicks = await walk()
    assert answers == expected
    assert replace(other_clicks, id=clicks.id) == clicks
    queries = ("", "?from=sms", "?hl_qr=1")
    assert taken == [
        f"/s/{code}{query}" for code in ("plain", "moved", "tracks") for query in queries
    ]
