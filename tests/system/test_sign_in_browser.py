"""Signing in with Chromium: through a real provider, by invitation, and with a second factor."""

import io
import re
import time
import uuid

import pyotp
import pytest
import zxingcpp
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, signed_in_page, watched_page
from tests.support.mail import address_in, mail_server
from tests.support.oidc import oidc_provider
from tests.support.ports import free_port
from tests.support.processes import Server, run
from tests.support.staff import PASSWORD


@pytest.fixture(scope="module")
def console_port():
    return free_port()


@pytest.fixture(scope="module")
def provider(tmp_path_factory, console_port):
    folder = tmp_path_factory.mktemp("provider")
    with oidc_provider(folder, f"http://127.0.0.1:{console_port}") as provider:
        yield provider


@pytest.fixture(scope="module")
def company(tmp_path_factory, provider, console_port):
    """A server that allows only single sign-on."""
    settings = provider.settings | {"admin_port": console_port, "password_sign_in": False}
    with Server(tmp_path_factory.mktemp("company"), **settings) as server:
        yield server
    assert '"level": "error"' not in server.log


@pytest.fixture
def page(browser, company):
    with watched_page(browser, company.admin_url) as page:
        yield page


@pytest.fixture
def email(provider):
    provider.expect(email := f"{uuid.uuid4().hex[:8]}@example.com")
    return email


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def go_to_provider(page):
    page.goto("/account")
    press(page, "Continue with single sign-on", "link")


def sign_in(page):
    go_to_provider(page)
    press(page, "Allow")


def assert_refused(page, reason):
    expect(page.get_by_role("alert")).to_contain_text(reason)
    assert "/sign-in" in page.goto("/account").url


def test_a_sign_in_ends_at_the_wanted_page_even_with_a_second_tab(page, email):
    go_to_provider(page)
    go_to_provider(page.context.new_page())
    press(page, "Allow")
    expect(page.locator("main")).to_contain_text(f"Signed in as {email}")


@pytest.mark.parametrize(
    ("fault", "logged"),
    [
        ({"spoiled": {"nonce": "another"}}, "nonce"),
        ({"spoiled": {"aud": "another"}}, "aud"),
        ({"spoiled": {"iss": "http://127.0.0.1/another"}}, "iss"),
        ({"spoiled": {"exp": 1}}, "expired"),
        ({"spoiled": {"sub": "another"}}, "sub"),
        ({"foreign_key": True}, "signature"),
    ],
)
def test_an_id_token_with_a_fault_is_refused(page, provider, company, email, fault, logged):
    provider.expect(email, **fault)
    sign_in(page)
    assert_refused(page, "answer was not valid")
    assert logged in company.events("single sign-on refused")[-1]["reason"]


def test_a_state_that_this_browser_did_not_get_is_refused(page, company, email):
    url = page.request.get("/sign-in/sso", max_redirects=0).headers["location"]
    page.goto(re.sub(r"state=\w+", "state=another", url))
    press(page, "Allow")
    assert_refused(page, "began elsewhere")


def test_an_unverified_email_is_refused(page, provider, email):
    provider.expect(email, email_verified=False)
    sign_in(page)
    assert_refused(page, "has not verified your email")


def test_a_refusal_by_the_provider_is_explained(page, email):
    go_to_provider(page)
    press(page, "Deny")
    assert_accessible(page)
    assert_refused(page, "did not sign you in")


def test_a_disabled_user_is_refused(page, company, email):
    sign_in(page)
    [user] = company.api.get("/users", params={"email": email}).json()["items"]
    company.api.patch(f"/users/{user['id']}", json={"enabled": False}).raise_for_status()
    page.context.clear_cookies()
    sign_in(page)
    assert_refused(page, "Your account is disabled")


def test_the_operator_gets_in_while_the_provider_is_down_and_its_new_key_works(
    page, provider, company, email
):
    def hopline(*arguments):
        done = run("user", *arguments, email, cwd=company.data.parent)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    sign_in(page)
    page.goto("/account/two-factor")
    page.get_by_label("Code from the app").fill(scanned_app(page).now())
    press(page, "Turn on")
    page.context.clear_cookies()
    with provider.killed():
        go_to_provider(page)
        assert_refused(page, "does not answer")
        hopline("reset-two-factor")
        page.goto(hopline("sign-in"))
        press(page, "Sign in")
        assert page.goto("/account").url.endswith("/account")
    page.context.clear_cookies()
    sign_in(page)
    expect(page.locator("main")).to_contain_text(f"Signed in as {email}")


def scanned_app(page):
    """Return an authenticator app that has read the page's QR code."""
    picture = Image.open(io.BytesIO(page.get_by_alt_text("QR code").screenshot()))
    return pyotp.parse_uri(zxingcpp.read_barcode(picture).text)


def test_a_mailed_invitation_leads_to_an_account_with_a_second_factor(browser, tmp_path):
    with mail_server() as inbox, Server(tmp_path, **inbox.settings) as server:
        with signed_in_page(browser, server) as page:
            page.goto("/users/new")
            press(page, "Invite", "link")
            assert_accessible(page)
            page.get_by_label("Email").fill("li@example.com")
            page.get_by_role("button", name="Invite").dblclick()
            expect(page.locator("main")).to_contain_text("The mail is sent")
        [url] = map(address_in, inbox)
        assert url.startswith(f"{server.admin_url}/")
        with watched_page(browser, server.admin_url) as page:
            referrers = []
            page.on("request", lambda request: referrers.append(request.headers.get("referer")))
            page.goto(url)
            assert_accessible(page)
            page.get_by_label("Name").fill("Li")
            page.get_by_label("Password").fill(PASSWORD)
            press(page, "Create account")
            page.goto("/account/two-factor")
            assert_accessible(page)
            app = scanned_app(page)
            page.get_by_label("Code from the app").fill(app.now())
            page.get_by_label("Current password").fill(PASSWORD)
            press(page, "Turn on")
            press(page, "Sign out")
            page.get_by_label("Email").fill("li@example.com")
            page.get_by_label("Password").fill(PASSWORD)
            press(page, "Sign in")
            page.get_by_label("Code from the app").fill(app.at(time.time() + 30))
            press(page, "Sign in")
            assert page.url == f"{server.admin_url}/"
    assert url.partition("=")[2] not in f"{referrers} {server.log}"
