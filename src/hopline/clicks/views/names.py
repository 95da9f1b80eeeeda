"""Names the dimensions of a report, and their values, in the viewer's language."""

from babel import Locale

from hopline.clicks.limiter import OTHER
from hopline.clicks.models.reports import Dimension
from hopline.web.translation import translatable
from hopline.web.viewer import Guest

_DEVICES = {
    "mobile": translatable("Phone"),
    "tablet": translatable("Tablet"),
    "desktop": translatable("Computer"),
}
_APPS = {
    *(translatable("WeChat"), translatable("WeCom"), translatable("Weibo")),
    *(translatable("Douyin"), translatable("DingTalk"), translatable("Alipay")),
    *(translatable("Taobao"), translatable("Feishu"), translatable("Xiaohongshu")),
    *(translatable("Bilibili"), translatable("Kuaishou"), translatable("Toutiao")),
    *(translatable("Baidu"), translatable("Zhihu"), translatable("JD")),
}
_PROVINCES = {
    *(translatable("Anhui"), translatable("Beijing"), translatable("Chongqing")),
    *(translatable("Fujian"), translatable("Gansu"), translatable("Guangdong")),
    *(translatable("Guangxi"), translatable("Guizhou"), translatable("Hainan")),
    *(translatable("Hebei"), translatable("Heilongjiang"), translatable("Henan")),
    *(translatable("Hubei"), translatable("Hunan"), translatable("Inner Mongolia")),
    *(translatable("Jiangsu"), translatable("Jiangxi"), translatable("Jilin")),
    *(translatable("Liaoning"), translatable("Ningxia"), translatable("Qinghai")),
    *(translatable("Shaanxi"), translatable("Shandong"), translatable("Shanghai")),
    *(translatable("Shanxi"), translatable("Sichuan"), translatable("Tianjin")),
    *(translatable("Tibet"), translatable("Xinjiang"), translatable("Yunnan")),
    *(translatable("Zhejiang"),),
}

_TRIGGERS = {"link": translatable("Opened as a link"), "qr": translatable("Scanned as a QR code")}
_UTM = (Dimension.UTM_SOURCE, Dimension.UTM_MEDIUM, Dimension.UTM_CAMPAIGN)

# Stands for the unknown value in the dashboard's URL, where an empty parameter means no filter.
NAMELESS = "(none)"

# The heading of each breakdown, and the label of its filter.
TITLES = {
    Dimension.REFERRER: (translatable("Referrers"), translatable("Referrer")),
    Dimension.UTM_SOURCE: (translatable("UTM source"),) * 2,
    Dimension.UTM_MEDIUM: (translatable("UTM medium"),) * 2,
    Dimension.UTM_CAMPAIGN: (translatable("UTM campaign"),) * 2,
    Dimension.TRIGGER: (translatable("QR scans"), translatable("Way in")),
    Dimension.COUNTRY: (translatable("Countries"), translatable("Country")),
    Dimension.REGION: (translatable("Regions"), translatable("Region")),
    Dimension.CITY: (translatable("Cities"), translatable("City")),
    Dimension.LANGUAGE: (translatable("Languages"), translatable("Language")),
    Dimension.BROWSER: (translatable("Browsers and apps"), translatable("Browser")),
    Dimension.OS: (translatable("Systems"), translatable("System")),
    Dimension.DEVICE: (translatable("Devices"), translatable("Device")),
}


def display_name(viewer: Guest, dimension: Dimension, name: str) -> str:
    """Translate the name of a place, a language, an app or a device. Others stay as they are."""
    if not name:
        if dimension is Dimension.REFERRER:
            return viewer.gettext("Direct")
        return viewer.gettext("Not set") if dimension in _UTM else viewer.gettext("Unknown")
    if name == OTHER:
        return viewer.gettext("Too many others to name")
    match dimension:
        case Dimension.COUNTRY:
            return str(Locale.parse(viewer.formats.locale).territories.get(name.upper(), name))
        case Dimension.LANGUAGE:
            return _language_name(Locale.parse(viewer.formats.locale), name)
        case Dimension.REGION if (province := name.removesuffix(", CN")) in _PROVINCES:
            return viewer.gettext("%(province)s, CN", province=viewer.gettext(province))
        case Dimension.DEVICE if name in _DEVICES:
            return viewer.gettext(_DEVICES[name])
        case Dimension.TRIGGER if name in _TRIGGERS:
            return viewer.gettext(_TRIGGERS[name])
        case Dimension.BROWSER if name in _APPS:
            return viewer.gettext(name)
    return name


def _language_name(locale: Locale, tag: str) -> str:
    """Name a language tag, such as "Chinese (Taiwan)" for `zh-TW`. An unknown one stays a tag."""
    language, *subtags = tag.split("-")
    if (name := locale.languages.get(language.lower())) is None:
        return tag
    details = [
        locale.scripts.get(each.title()) or locale.territories.get(each.upper(), each)
        for each in subtags
    ]
    return f"{name} ({', '.join(details)})" if details else str(name)
