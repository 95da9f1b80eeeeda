from hashlib import blake2b

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hopline.clicks.enrichment import NEW_HOSTS, OTHER, Enricher, referrer_host
from hopline.clicks.visitors import SALT_LIFETIME
from hopline.core.clock import DAY
from hopline.storage.installation import Secrets
from tests.support.clicks import NOON, batch, click


def visitor(enricher, **fields):
    return enricher.enrich(batch(click(**fields))).visitors


def test_a_visitor_is_an_address_and_a_browser_for_one_day(enricher, sqlite, clock):
    another_worker = Enricher(None, Secrets(sqlite), clock, limits_new_headers=False)
    assert visitor(enricher) == visitor(another_worker, link_id=2, time=NOON + DAY / 2 - 1)
    others = [{}, {"time": NOON + DAY / 2}, {"address": "2001:db8::1"}, {"agent": b"Mozilla/4"}]
    assert len({visitor(enricher, **fields) for fields in others}) == 4


@pytest.mark.parametrize("days", [1, 3])
def test_a_visitor_id_is_a_cbc_mac_under_its_own_days_salt(enricher, sqlite, days):
    addresses = ["203.0.113.9", "2001:db8::1", "0.0.0.0", "2001:db8::2"]
    clicks = [
        click(time=NOON + n % days * DAY, address=addresses[n % 4], agent=b"Mozilla/%d" % (n % 5))
        for n in range(12)
    ]
    ids, expected = enricher.enrich(batch(*clicks)).visitors, b""
    for time, _, address, agent, *_ in clicks:
        [salt] = Secrets(sqlite).secrets([f"visitors:{int(time // DAY)}"])
        message = blake2b(agent, digest_size=16).digest() + address.rjust(16, b"\0")
        cipher = Cipher(algorithms.AES(salt), modes.CBC(bytes(16)))
        expected += cipher.encryptor().update(message)[16:24]
    assert ids == expected


def test_a_visitor_cannot_be_recomputed_once_the_salt_is_forgotten(enricher, sqlite, clock):
    before = visitor(enricher)
    Secrets(sqlite).forget_expired(clock.now + SALT_LIFETIME)
    assert visitor(Enricher(None, Secrets(sqlite), clock, limits_new_headers=False)) != before


@pytest.mark.parametrize(
    ("referrer", "host"),
    [
        (b"https://News.Example.org:8443/story?id=1", "news.example.org"),
        (b"https://me:secret@example.org/", "example.org"),
        (b"android-app://com.google.android.gm/", "com.google.android.gm"),
        ("https://bücher.example/".encode(), "xn--bcher-kva.example"),
        (b"https://t.co/x", "t.co"),
        (b"http://0x7f.1/", "127.0.0.1"),
        (b"https://" + b"a." * 130 + b"org/", ""),
        (b"", ""),
        (b"not a url", ""),
        (b"https://<script>/", ""),
        (b"https://\xff\xfe/", ""),
    ],
)
def test_only_the_host_of_a_referrer_is_kept(referrer, host):
    assert referrer_host(referrer) == host


def test_a_flood_of_referrers_becomes_one_name_on_its_own_link_alone(enricher, clock):
    def hosts(link_id, *names):
        clicks = (click(link_id, referrer=f"https://{name}.example/".encode()) for name in names)
        return list(enricher.enrich(batch(*clicks)).referrers.rows())

    hosts(1, "known")
    assert hosts(1, *range(NEW_HOSTS + 9)).count(OTHER) == 10
    assert hosts(1, "known", "new") == ["known.example", OTHER]
    assert hosts(2, "new") == ["new.example"]
    clock.now += 60
    assert hosts(1, "newer") == ["newer.example"]
