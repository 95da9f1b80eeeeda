"""The CDN's settings, and doctor's check of them."""

import pytest

from hopline.core.errors import SetupError
from hopline.ops.doctor import examine
from hopline.settings import Settings
from hopline.settings_loader import load_settings
from hopline.wiring.admin import open_admin
from tests.support.cdns import CDN_KEY, reply
from tests.support.ports import free_port

NODE = "http://127.0.0.1:1"
HOSTED = {"CDN": "fastly", "CDN_KEY": CDN_KEY, "CDN_ZONES": "zone1"}


def findings(settings, **changes):
    changed = Settings(**settings.model_dump(exclude_unset=True) | changes)
    return [each[1:] for each in examine(changed) if each.subject == "CDN"]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CDN": "akamai"}, "HOPLINE_CDN: .*'cloudflare', 'fastly' or 'varnish'"),
        ({"CDN_URLS": NODE}, "HOPLINE_CDN_URLS: .* set CDN too"),
        ({"CDN_KEY": CDN_KEY}, "HOPLINE_CDN_KEY: .* set CDN too"),
        ({"CDN": "varnish"}, "needs CDN_URLS"),
        ({"CDN": "varnish", "CDN_URLS": "node:6081"}, "starts with http"),
        ({"CDN": "varnish", "CDN_URLS": "http://me:secret@127.0.0.1"}, "leave out the user name"),
        ({"CDN": "varnish", "CDN_URLS": ",".join([NODE] * 33)}, "32 at most"),
        ({"CDN": "varnish", "CDN_URLS": NODE, "CDN_KEY": CDN_KEY}, "neither CDN_KEY"),
        ({"CDN": "cloudflare", "CDN_KEY": CDN_KEY}, "needs CDN_KEY and CDN_ZONES"),
        ({"CDN": "cloudflare", "CDN_ZONES": "zone1"}, "needs CDN_KEY and CDN_ZONES"),
        (HOSTED | {"CDN_URLS": f"{NODE},{NODE}0"}, "one address or none"),
        (HOSTED | {"CDN_ZONES": "example.com"}, "ids, not the zones' names"),
        (HOSTED | {"CDN_KEY": "a secret with spaces in it"}, "HOPLINE_CDN_KEY: .* without spaces"),
        (HOSTED | {"CDN_PURGE_RATE": "0"}, "HOPLINE_CDN_PURGE_RATE"),
    ],
)
def test_a_mix_that_cannot_work_is_refused_at_start(variables, message, monkeypatch, tmp_path):
    for name, value in variables.items():
        monkeypatch.setenv(f"HOPLINE_{name}", value)
    with (
        pytest.raises(SetupError, match=message) as raised,
        open_admin(load_settings(data=tmp_path)),
    ):
        pass
    assert "secret" not in raised.value.detail


@pytest.mark.parametrize("more_settings", [{"cdn_zones": "zone1,zone2", "cdn_purge_rate": 300}])
def test_zones_share_the_rate_of_a_paid_plan(admin):
    assert [zone.limit.per_minute for zone in admin.worker.backends.cdn.zones] == [150, 150]


@pytest.mark.parametrize("provider", ["cloudflare", "fastly"])
@pytest.mark.parametrize("more_settings", [{"trusted_proxies": "127.0.0.1"}])
def test_doctor_tries_a_harmless_purge_in_each_zone(installation, cdn):
    good, bad = findings(installation, cdn_zones="zone1,other")
    assert (good[0], bad[0], cdn.purges) == ("ok", "failed", [["hopline-0"]])
    assert "other: the server answered 404; check CDN_URLS, CDN_KEY and CDN_ZONES" in bad[1]
    cdn.failures.append(reply(429, {}, retry_after=12))
    for changes, reason in [
        ({}, "wait 12 s"),
        ({"cdn_key": f"{CDN_KEY}-old"}, "answered 40"),
        ({"cdn_urls": f"http://127.0.0.1:{free_port()}"}, "ConnectError"),
    ]:
        [(verdict, text)] = findings(installation, **changes)
        assert (verdict, reason in text, CDN_KEY in text) == ("failed", True, False)
    assert [verdict for verdict, _ in findings(installation, trusted_proxies=())] == [
        "ok",
        "warning",
    ]
