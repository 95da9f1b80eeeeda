"""Mail, sent to a real server in each way that SMTP_URL can name."""

import ssl

import pytest
from aiosmtpd.smtp import AuthResult
from pydantic import ValidationError

from hopline.accounts.mail import Mailer
from hopline.settings import Settings
from tests.support.mail import address_in, mail_server
from tests.support.ports import free_port
from tests.support.servers import make_certificate
from tests.support.signing_in import new_team

pytestmark = [
    pytest.mark.anyio,
    # aiosmtpd warns about its own code, and does not count smtps:// as TLS.
    pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH"),
]

SENDER = {"mail_from": "links@sho.rt"}


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's TLS context, whose certificate clients trust."""
    certificate, key = make_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    return context


@pytest.fixture
def logins():
    return []


@pytest.fixture
def auth(logins):
    def check(server, session, envelope, mechanism, given):
        logins.append(given)
        return AuthResult(success=given == (b"me", b"p@ss"), handled=False)

    return {"authenticator": check, "auth_required": True, "auth_require_tls": False}


async def send(url, recipient="to@example.com"):
    settings = Settings(smtp_url=url, **SENDER)
    return await Mailer(settings.smtp_url, settings.mail_from).send(recipient, "主题", ["正文"])


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
async def test_mail_goes_over_tls_with_a_password(tls, auth, scheme, option):
    with mail_server(**{option: tls}, require_starttls=True, **auth) as inbox:
        assert await send(f"{scheme}://me:wrong@127.0.0.1:{inbox.port}") == "failed"
        assert await send(f"{scheme}://me:p%40ss@127.0.0.1:{inbox.port}") == "sent"
    assert [(mail["Subject"], mail.get_content().strip()) for mail in inbox] == [("主题", "正文")]


async def test_a_server_that_is_not_trusted_gets_no_password(tls, auth, logins, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with mail_server(tls_context=tls, **auth) as inbox:
        assert await send(f"smtp://me:p%40ss@127.0.0.1:{inbox.port}") == "failed"
    assert logins == []


async def test_only_this_machine_gets_a_password_without_tls(auth, logins, monkeypatch, caplog):
    with mail_server(**auth) as inbox:
        url = f"smtp://me:p%40ss@127.0.0.1:{inbox.port}"
        assert await send(url) == "sent"
        monkeypatch.setattr("hopline.accounts.mail.is_loopback", lambda host: False)
        assert await send(url) == "failed"
    assert (len(logins), len(inbox)) == (1, 1)


async def test_an_email_that_smtp_would_misread_gets_no_mail():
    with mail_server() as inbox:
        assert await send(inbox.settings["smtp_url"], "a,b@example.com") == "failed"
    assert inbox == []


@pytest.mark.parametrize(
    "given",
    [
        {"smtp_url": "smtp://mail.example.com"},
        {"smtp_url": "smtp://me:secret@mail.example.com?starttls=false", **SENDER},
        {"smtp_url": "https://mail.example.com", **SENDER},
        {"mail_from": "Hopline"},
        {"oidc_issuer": "https://id.example.com"},
        {"oidc_issuer": "http://id.example.com", "oidc_client_id": "a"},
        {"oidc_email_domains": "example.com"},
    ],
)
def test_settings_that_are_unsafe_or_incomplete_are_refused(given):
    with pytest.raises(ValidationError):
        Settings(**given)


@pytest.mark.parametrize(
    ("host", "url"),
    [("10.1.2.3", "http://10.1.2.3:81"), ("::1", "http://[::1]:81"), ("::", "http://localhost:81")],
)
def test_addresses_lead_to_the_admin_port_by_default(host, url):
    assert Settings(admin_host=host, admin_port=81).console_url == url


class TestWithAServer:
    @pytest.fixture
    def inbox(self):
        with mail_server() as inbox:
            yield inbox

    @pytest.fixture
    def settings(self, inbox):
        return inbox.settings

    async def test_an_invitation_is_in_its_senders_language(self, api, console, inbox):
        team = await new_team(api, "市场部")
        page = await console.submit("/invitations?lang=zh-CN", email="li@example.com", team=team)
        [mail] = inbox
        assert (mail["From"], mail.recipients) == ("短链 <links@sho.rt>", ["li@example.com"])
        assert "团队“市场部”" in mail.get_content()
        assert address_in(mail) in page.text


class TestWithTheServerDown:
    @pytest.fixture
    def settings(self):
        return {"smtp_url": f"smtp://127.0.0.1:{free_port()}", **SENDER}

    async def test_the_address_is_given_to_pass_on(self, api, console, caplog):
        made = (await api.post("/invitations", json={"email": "li@example.com"})).json()
        assert made["mail"] == "failed"
        assert (await console.get(made["url"])).status_code == 200
        assert "ConnectionRefusedError" in caplog.records[-1].reason
        page = await console.submit("/invitations", email="li@example.com")
        assert "The mail could not be sent" in page.text
