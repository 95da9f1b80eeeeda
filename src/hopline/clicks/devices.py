"""The system and the kind of device in a User-Agent header, alike for rules and for reports."""

import re

# The first that fits wins, because systems also name those that they want to be taken for.
# Huawei's earlier HarmonyOS runs Android's apps, and is Android here.
_SYSTEMS = {
    "OpenHarmony": "HarmonyOS",
    "Windows": "Windows",
    "Android": "Android",
    "iPhone": "iOS",
    "iPad": "iOS",
    "iPod": "iOS",
    "CrOS": "ChromeOS",
    "Macintosh": "macOS",
    "Linux": "Linux",
}
_TABLET = re.compile(r"iPad|Tablet|Kindle|Silk/")
_MOBILE = re.compile(r"Mobi|Phone|Opera Mini|UCWEB|Dalvik/")


def system_of(user_agent: str) -> str:
    """Empty if it is none of the common ones."""
    return next((name for token, name in _SYSTEMS.items() if token in user_agent), "")


def device_of(user_agent: str, system: str) -> str:
    if _TABLET.search(user_agent):
        return "tablet"
    if _MOBILE.search(user_agent):
        return "mobile"
    # Android's tablets are the ones that do not say "Mobile".
    return "tablet" if system == "Android" else "desktop" if system else ""
