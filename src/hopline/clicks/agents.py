"""Reads a User-Agent header: a person's browser and device, or a bot."""

import functools
import re

import ua_parser
import ua_parser.regex
import ua_parser_rs
from crawleruseragents import CRAWLER_USER_AGENTS_DATA

from hopline.clicks.model import Agent

CACHED_AGENTS = 8192

# The crawler list has these, but people send them: a build of Android 15 that is on many
# phones, and Facebook's in-app browser.
_NOT_CRAWLERS = {r"AP3A\.240617\.008", "MetaIAB Facebook"}
# Every browser names one of these. What does not is a script.
_BROWSER = re.compile(r"Mozilla/|Opera|UCWEB|MQQBrowser|Lynx/|w3m/|Links \(")
_UNLISTED_BOT = re.compile(r"(?i:bot/|spider|crawler)|\+https?://")
# ua-parser takes most apps' own browsers for the web view that they are built on.
_APPS = {
    "MicroMessenger/": "WeChat",
    " QQ/": "QQ",
    "Weibo": "Weibo",
    "aweme": "Douyin",
    "DingTalk": "DingTalk",
    "AlipayClient": "Alipay",
}
_TABLET = re.compile(r"iPad|Tablet|Kindle|Silk/")
_MOBILE = re.compile(r"Mobi|iPhone|Phone|Opera Mini|UCWEB")
_SYSTEM_NAMES = {"Mac OS X": "macOS", "Chrome OS": "ChromeOS"}
_LINUXES = {"Ubuntu", "Debian", "Fedora", "Arch Linux", "Linux Mint", "openSUSE", "CentOS"}


class AgentReader:
    def __init__(self) -> None:
        browsers, systems, _devices = ua_parser.load_lazy_builtins()
        # Device models are not reported, so their patterns are not loaded.
        self._parser = ua_parser.Parser(ua_parser.regex.Resolver((browsers, systems, [])))
        # ua-parser's matcher tries the 1,500 patterns a hundred times faster than `re` does.
        self._crawlers = ua_parser_rs.UserAgentExtractor(
            (crawler["pattern"], "crawler", None, None, None, None)
            for crawler in CRAWLER_USER_AGENTS_DATA
            if crawler["pattern"] not in _NOT_CRAWLERS
        )
        self.read = functools.lru_cache(CACHED_AGENTS)(self._read)

    def _read(self, header: bytes) -> Agent:
        text = header.decode("latin-1")
        if not _BROWSER.search(text) or _UNLISTED_BOT.search(text) or self._crawlers.extract(text):
            return Agent(is_bot=True)
        system = self._system(text)
        return Agent(False, self._browser(text), system, _device(text, system))

    def _browser(self, text: str) -> str:
        for token, app in _APPS.items():
            if token in text:
                return app
        browser = self._parser.parse_user_agent(text)
        return browser.family if browser else ""

    def _system(self, text: str) -> str:
        system = self._parser.parse_os(text)
        name = system.family if system else ""
        return "Linux" if name in _LINUXES else _SYSTEM_NAMES.get(name, name)


def _device(text: str, system: str) -> str:
    if _TABLET.search(text):
        return "tablet"
    if _MOBILE.search(text):
        return "mobile"
    # Android's tablets are the ones that do not say "Mobile".
    return "tablet" if system == "Android" else "desktop"
