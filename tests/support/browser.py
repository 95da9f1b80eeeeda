"""The system's Chromium. It can resolve no name, so it never reaches a link's target."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.engines import find_program

_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium():
    program = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[_ONLY_LOOPBACK, "--no-proxy-server"]
        )
