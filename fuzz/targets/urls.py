"""Fuzzes links' target URLs, and the blocklist entries that are matched against them.

Properties: an accepted target is safe in a header, a block made from a target stops it, and a UTM
value reads back as it was written.
"""

import re
from contextlib import suppress

from fuzz.inputs import AWKWARD, encoded, words
from hopline.core.errors import InvalidError
from hopline.core.records import NEW
from hopline.core.urls import CONTACT_SCHEMES, canonical_url, is_web_url, unicode_hostname
from hopline.domains.models import DomainRegistry
from hopline.links.utm import read_utm, with_utm
from hopline.links.validation import check_utm
from hopline.safety.blocklist import Blocklist
from hopline.safety.google.safe_browsing import expressions
from hopline.safety.models import Block, BlockKind
from hopline.safety.service.blocks import check_value

SEEDS = encoded(
    *("https://example.com/a/../b//c?x=%2541#top", "bücher.example/搜索?q=1", "*.example.com"),
    *("http://[::ffff:192.0.2.7]:8080/%2e%2e/", "http://0xc0.0.2.7./", "http://0xc../?"),
    *("https://sho.rt/go/a", "https://me:pw@example.com/", "javascript:alert(1)", "2001:db8::1"),
    *("mailto:a@b.example?subject=x y", "tel:+1 (555) 0100", "app://[::1]/?u=//%41.example#x"),
    "example.com/?utm_source=a+b&utm_term=%ff&utm_term#utm_medium=c",
)
WORDS = AWKWARD + words("http:// https:// xn-- sho.rt preview. /.. /. %2e %2f %23 %3f :443 [ ] @ *")

_SCHEMES = (*CONTACT_SCHEMES, "app")
_SITE = DomainRegistry("https://sho.rt/go")


def check(data):
    text = data.decode(errors="surrogateescape")
    for kind in BlockKind:
        try:
            shown, compared = check_value(kind, text)
        except InvalidError:
            continue
        assert check_value(kind, shown) == (shown, compared), "a block can be saved again"
    try:
        url = _SITE.check_target(text, schemes=_SCHEMES)
    except InvalidError as error:
        error.detail.encode()
        return False
    assert re.fullmatch(r"https?://[!-~]+|(mailto|tel|sms|app):[!-~]*", url), (
        "a target is safe in a header"
    )
    assert _SITE.check_target(url, schemes=_SCHEMES) == url
    if not is_web_url(url):
        _check_block(BlockKind.URL, url)
        return True
    assert "".join(canonical_url(url)) in expressions(url)
    unicode_hostname(url.split("/")[2]).encode()
    for kind in BlockKind:
        _check_block(kind, url)
    _check_utm(url, text)
    return True


def _check_utm(url, text):
    try:
        value = check_utm({"term": text})["term"]
    except InvalidError:
        return
    tagged = with_utm(url, {"term": value})
    assert read_utm(tagged) == read_utm(url)._replace(term=value), "only that value changes"
    assert tagged.partition("#")[2] == url.partition("#")[2]


def _check_block(kind, url):
    with suppress(InvalidError):
        value = canonical_url(url)[0] if kind is BlockKind.DOMAIN else url
        block = Block(NEW, kind, *check_value(kind, value), "", True, 0)
        assert Blocklist(1, [block], {}, []).find(url, 0), "a block on a target stops it"
