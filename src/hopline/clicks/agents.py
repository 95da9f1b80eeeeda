"""Reads a User-Agent header: a person's browser and device, or a bot."""

import functools

import ua_parser
import ua_parser.regex

from hopline.clicks.bots import is_bot
from hopline.clicks.devices import device_of, system_of
from hopline.clicks.model import Agent

CACHED_AGENTS = 8192

# ua-parser takes most apps' own browsers for the web view that they are built on.
_APPS = {
    "MicroMessenger/": "WeChat",
    " QQ/": "QQ",
    "Weibo": "Weibo",
    "aweme": "Douyin",
    "DingTalk": "DingTalk",
    "AlipayClient": "Alipay",
}


class AgentReader:
    def __init__(self) -> None:
        browsers, systems, _devices = ua_parser.load_lazy_builtins()
        # Device models are not reported, so their patterns are not loaded.
        self._parser = ua_parser.Parser(ua_parser.regex.Resolver((browsers, systems, [])))
        self.read = functools.lru_cache(CACHED_AGENTS)(self._read)

    def _read(self, header: bytes) -> Agent:
        text = header.decode("latin-1")
        if is_bot(text):
            return Agent(is_bot=True)
        system = system_of(text) or self._rare_system(text)
        return Agent(False, self._browser(text), system, device_of(text, system))

    def _browser(self, text: str) -> str:
        for token, app in _APPS.items():
            if token in text:
                return app
        browser = self._parser.parse_user_agent(text)
        return browser.family if browser else ""

    def _rare_system(self, text: str) -> str:
        system = self._parser.parse_os(text)
        return system.family if system else ""
