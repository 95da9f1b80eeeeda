import pytest

from hopline.clicks.models.batches import UserAgent
from hopline.clicks.user_agents import BURST_BYTES, UserAgentParser, parse_user_agent
from tests.support.visitors import BROWSER

CHROME = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0"
DESKTOP = f"Mozilla/5.0 (Windows NT 10.0) {CHROME} Safari/537.36"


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
        "Mozilla/5.0 (Macintosh) Safari/601.2.4 facebookexternalhit/1.1 Facebot Twitterbot/1.0",
        "Mozilla/5.0 (Windows NT 6.1; WOW64) SkypeUriPreview Preview/0.5",
        "DingTalkBot-LinkService/1.0",
        "TelegramBot (like TwitterBot)",
        f"Mozilla/5.0 (Linux; Android 9) {CHROME} Mobile MicroMessenger/7.0.6 mpcrawler",
        "Sogou web spider/4.0",
        "\xff\x00",
        "Viber",
        "Mozilla/5.0 (compatible; ExampleLinksBot)",
        "Mozilla/5.0 (compatible; Bluesky Cardyb/1.1)",
        "Mozilla/5.0 Bluesky Cardyb/1.1",
        "Mozilla/5.0 (compatible; Butterfly/1.0) Gecko/2009032608 Firefox/3.0.8",
        f"{DESKTOP} ExampleBot",
        f"{DESKTOP} (compatible; Example/2)",
        f"{DESKTOP} ExampleLinkChecker/2",
        f"{DESKTOP} (https://about.example/)",
        f"{DESKTOP} (someone@mail.example)",
        DESKTOP.replace("like Gecko", "like Gecko; Example Renderer"),
        f"{DESKTOP} Catchpoint",
    ],
)
def test_crawlers_previews_and_scripts_are_bots(header):
    assert parse_user_agent(header.encode("latin-1")).is_bot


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
def test_people_have_a_browser_a_system_and_a_device(header, names):
    assert parse_user_agent(header.encode()) == UserAgent(False, *names)


@pytest.mark.parametrize(
    ("ending", "app"),
    [
        ("MicroMessenger/8.0.56 NetType/WIFI Language/zh_CN", "WeChat"),
        ("wxwork/4.1.20 MicroMessenger/7.0.1", "WeCom"),
        ("V1_AND_SQ_9.0.8 QQ/9.0.8.14755 NetType/WIFI", "QQ"),
        ("Weibo (HUAWEI-NOH-AN00__weibo__14.3.0__android__android12)", "Weibo"),
        ("aweme_290100 JsSdk/1.0 BytedanceWebview/d8a21c6", "Douyin"),
        ("AliApp(DingTalk/7.5.0) com.alibaba.android.rimet/35", "DingTalk"),
        ("AliApp(AP/10.5.80) AlipayClient/10.5.80", "Alipay"),
        ("AliApp(TB/10.33.0) WindVane/8.5.0", "Taobao"),
        ("Lark/7.14.5 LarkLocale/zh_CN", "Feishu"),
        ("xhsdiscover/8.30 NetType/WiFi", "Xiaohongshu"),
        ("BiliApp/7700300 mobi_app/android", "Bilibili"),
        ("Kwai/12.2.40", "Kuaishou"),
        ("NewsArticle/9.6.5 BytedanceWebview/d8a21c6", "Toutiao"),
        ("baiduboxapp/13.50.0 (Baidu; P1 14)", "Baidu"),
        ("ZhihuHybrid com.zhihu.android/Futureve/9.40.0", "Zhihu"),
        ("jdapp;android;12.4.0;", "JD"),
        ("Instagram 320.0.0.42.101 Android (34/14; en_US)", "Instagram"),
        ("Barcelona 321.0.0.39.106 Android (34/14)", "Threads"),
        ("[FB_IAB/Orca-Android;FBAV/448.0.0.47.109;]", "Messenger"),
        ("[FB_IAB/FB4A;FBAV/454.0.0.44.108;]", "Facebook"),
        ("MetaIAB Facebook", "Facebook"),
        ("musical_ly_2023405030 JsSdk/1.0", "TikTok"),
        ("Line/14.3.1/IAB", "LINE"),
        ("KAKAOTALK 2410570", "KakaoTalk"),
        ("[LinkedInApp]/9.29", "LinkedIn"),
        ("Snapchat/12.76.0.33", "Snapchat"),
        ("[Pinterest/Android]", "Pinterest"),
        ("Telegram-Android/11.1.3", "Telegram"),
        ("TwitterAndroid", "X"),
    ],
)
def test_an_apps_own_browser_is_a_person_and_has_the_apps_name(ending, app):
    header = f"Mozilla/5.0 (Linux; Android 14; wv) {CHROME} Mobile Safari/537.36 {ending}"
    assert parse_user_agent(header.encode()) == UserAgent(False, app, "Android", "mobile")


@pytest.mark.parametrize(
    ("model", "ending"),
    [
        ("HTC Butterfly Build/KOT49H", ""),
        ("en-us; Fever Plus", ""),
        ("Scanner X1", ""),
        ("K", "Viber/22.1"),
        ("K", "WhatsApp/2.24"),
        ("K", "Instagram 320.0 Android (28/9; 480dpi; CUBOT; X20)"),
    ],
)
def test_a_phone_or_an_app_that_has_a_bots_name_is_a_person(model, ending):
    header = f"Mozilla/5.0 (Linux; Android 9; {model}) {CHROME} Mobile Safari/537.36 {ending}"
    assert not parse_user_agent(header.encode()).is_bot


@pytest.mark.parametrize(
    "header",
    [
        "Mozilla/4.0 (compatible; MSIE 8.0; Windows NT 6.1; Trident/4.0; .NET CLR 2.0; .NET4.0C)",
        f"Mozilla/5.0 (Web0S; Linux/SmartTV) {CHROME} NetCast.TV-2013 Compatible (LGE)",
        "Example_T1/V1 Linux/3.4.5 Android/4.2 Browser/AppleWebKit534.30 Mobile Safari/534.30",
    ],
)
def test_old_browsers_and_televisions_are_people(header):
    assert not parse_user_agent(header.encode()).is_bot


def test_sogous_browser_is_not_its_crawler():
    header = f"Mozilla/5.0 (Linux; Android 14) {CHROME} Mobile SogouMSE,SogouMobileBrowser/5.30"
    assert not parse_user_agent(header.encode()).is_bot


def test_a_flood_of_new_headers_is_parsed_cheaply_and_leaves_known_ones_alone(clock):
    reader, windows = UserAgentParser(clock), f"Mozilla/5.0 (Windows NT 10.0) {CHROME}".encode()
    known = reader.read(BROWSER.encode())
    for number in range(BURST_BYTES // 100):
        reader.read(b"%d" % number + b"." * 400)
    assert reader.read(windows * 4) == UserAgent(False, "", "Windows", "desktop")
    assert reader.read(windows * 4 + b" MicroMessenger/8").browser == "WeChat"
    assert reader.read(windows * 4 + b" Googlebot/2.1").is_bot
    assert reader.read(BROWSER.encode()) == known
    clock.now += 1
    assert reader.read(windows * 4).browser == "Chrome"
