import pytest

from hopline.clicks.agents import AgentReader
from hopline.clicks.model import Agent
from tests.support.visitors import BROWSER

CHROME = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0"


@pytest.fixture(scope="module")
def reader():
    return AgentReader()


@pytest.mark.parametrize(
    "header",
    [
        "",
        "curl/8.5.0",
        "python-httpx/0.29.0",
        "Java/17.0.2",
        "node",
        "facebookexternalhit/1.1",
        "WhatsApp/2.23.20.0",
        "Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)",
        "Mozilla/5.0 (compatible; Baiduspider/2.0; +http://www.baidu.com/search/spider.html)",
        f"Mozilla/5.0 (Linux; Android 6.0.1) {CHROME} Mobile (compatible; Googlebot/2.1)",
        "Mozilla/5.0 (X11; Linux x86_64) HeadlessChrome/140.0.0.0 Safari/537.36",
        "Mozilla/5.0 (compatible; NeverHeardOfBot/0.1)",
        "\xff\x00",
    ],
)
def test_crawlers_previews_and_scripts_are_bots(reader, header):
    assert reader.read(header.encode("latin-1")).is_bot


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (BROWSER, ("Mobile Safari", "iOS", "mobile")),
        (BROWSER.replace("iPhone; CPU iPhone", "iPad; CPU"), ("Mobile Safari", "iOS", "tablet")),
        (f"Mozilla/5.0 (Windows NT 10.0) {CHROME} Safari/537.36", ("Chrome", "Windows", "desktop")),
        (
            f"Mozilla/5.0 (Linux; Android 14) {CHROME} Safari/537.36",
            ("Chrome", "Android", "tablet"),
        ),
        (
            "Mozilla/5.0 (X11; Ubuntu; Linux x86_64; rv:130.0) Gecko/20100101 Firefox/130.0",
            ("Firefox", "Linux", "desktop"),
        ),
        (
            f"Mozilla/5.0 (Tablet; OpenHarmony 5.0) {CHROME} Safari/537.36 ArkWeb/4.1.6.1",
            ("Chrome", "HarmonyOS", "tablet"),
        ),
        (
            "Mozilla/5.0 (X11; FreeBSD amd64; rv:130.0) Gecko/20100101 Firefox/130.0",
            ("Firefox", "FreeBSD", "desktop"),
        ),
        (
            f"Mozilla/5.0 (Linux; Android 10; CUBOT X30) {CHROME} Mobile Safari/537.36",
            ("Chrome Mobile", "Android", "mobile"),
        ),
        (
            f"Mozilla/5.0 (Linux; Android 15; PJZ110 Build/AP3A.240617.008; wv) {CHROME} "
            "Mobile Safari/537.36 MicroMessenger/8.0.56",
            ("WeChat", "Android", "mobile"),
        ),
    ],
)
def test_people_have_a_browser_a_system_and_a_device(reader, header, names):
    assert reader.read(header.encode()) == Agent(False, *names)
