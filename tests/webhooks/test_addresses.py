"""The guard against private addresses. Only the tests of connections open any, to own receivers."""

import socket
from ipaddress import ip_address, ip_network

import pytest

from hopline.core.errors import InvalidError
from hopline.webhooks.addresses import AddressGuard, may_reach

pytestmark = pytest.mark.anyio

PRIVATE = """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.255.254
168.63.129.16 169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1
255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::ffff:0:10.0.0.1
64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0
fec0::1 ff02::1"""
PUBLIC = "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:1.1.1.1 64:ff9b::1.1.1.1"


def guard_with(allowed=(), **names):
    async def resolve(host):
        if host not in names:
            raise socket.gaierror
        return list(map(ip_address, names[host].split()))

    return AddressGuard(map(ip_network, allowed), resolve)


def test_only_public_addresses_may_be_reached():
    assert [each for each in PRIVATE.split() if may_reach(ip_address(each))] == []
    assert [each for each in PUBLIC.split() if not may_reach(ip_address(each))] == []


def test_a_listed_network_opens_its_own_addresses_and_no_others():
    allowed = [ip_network("10.1.2.0/24"), ip_network("fd00:1::/64")]
    candidates = ["10.1.2.3", "::ffff:10.1.2.3", "fd00:1::9", "10.1.3.3", "fd00:2::9", "127.0.0.1"]
    assert [each for each in candidates if may_reach(ip_address(each), allowed)] == candidates[:3]


@pytest.mark.parametrize(
    "host",
    [
        *("127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "0", "127.0.0.1.", "%31%30.0.0.1"),
        *("①②⑦.0.0.1", "[::1]", "[0:0:0:0:0:ffff:7f00:1]", "example.com@10.0.0.1", "INNER"),
    ],
)
async def test_every_spelling_of_a_private_host_is_refused_with_the_settings_name(host):
    with pytest.raises(InvalidError, match="HOPLINE_WEBHOOK_NETWORKS") as refusal:
        await guard_with(inner="10.0.0.7 fd00::7").check_url(f"http://{host}:8000/")
    assert (refusal.value.field, refusal.value.code) == ("url", "private_address")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.", "shop.localhost"])
async def test_the_names_of_this_machine_are_refused(host):
    with pytest.raises(InvalidError, match="private"):
        await AddressGuard(()).check_url(f"http://{host}/")


@pytest.mark.parametrize(
    "url", ["", "shop", "ftp://shop/", "http://", "http://a/\nb", "http://a/\ud800", "http://a:0/"]
)
async def test_what_is_no_http_url_is_refused(url):
    with pytest.raises(InvalidError):
        await guard_with().check_url(url)


async def test_a_url_is_stored_as_it_will_be_requested():
    guard = guard_with(shop="1.1.1.1")
    assert (
        await guard.check_url(" HTTPS://Shop:443/订单?a=1#b ")
        == "https://shop/%E8%AE%A2%E5%8D%95?a=1"
    )
    assert await guard.check_url("https://later") == "https://later/"
    with pytest.raises(InvalidError, match="2000"):
        await guard.check_url("https://shop/" + "订" * 300)


async def test_of_a_names_addresses_only_the_allowed_ones_are_used():
    guard = guard_with(["10.0.0.0/24"], mixed="10.0.1.1 1.1.1.1 ::1 10.0.0.1")
    assert list(map(str, await guard.addresses_of("mixed"))) == ["1.1.1.1", "10.0.0.1"]


@pytest.mark.parametrize("settings", [{}])
async def test_by_default_the_api_refuses_a_receiver_on_loopback(api, new_receiver):
    fields = {"url": new_receiver().url, "events": ["link.created"]}
    refused = await api.post("/webhooks", json=fields)
    assert (refused.status_code, refused.json()["code"]) == (422, "private_address")
    later = await api.post("/webhooks", json=fields | {"url": "https://receiver.invalid/"})
    edit = await api.patch(f"/webhooks/{later.json()['id']}", json={"url": fields["url"]})
    assert edit.json()["code"] == "private_address"
