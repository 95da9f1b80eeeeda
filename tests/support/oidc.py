"""A real OpenID Connect provider, which is the npm package oidc-provider."""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.support.ports import free_port
from tests.support.prerequisites import find_installed, find_program, require_version
from tests.support.servers import Server

SCRIPT = Path(__file__).with_name("oidc_provider.mjs")


class Provider(Server):
    """The provider. Each start gives it a new signing key."""

    @property
    def settings(self):
        """Hopline's settings for this provider."""
        return {
            "oidc_issuer": f"http://127.0.0.1:{self.port}",
            "oidc_client_id": "hopline",
            "oidc_client_secret": "a secret",
            "oidc_email_domains": "example.com",
            "oidc_groups_claim": "groups",
        }

    def expect(self, email, spoiled=None, foreign_key=False, **claims):
        """Say who signs in next. `spoiled` claims replace those of their ID token."""
        person = {"sub": f"id-{email}", "email": email, "email_verified": True} | claims
        scene = {"person": person, "spoiled": spoiled, "foreignKey": foreign_key}
        (self.folder / "scene.json").write_text(json.dumps(scene))


@contextmanager
def oidc_provider(folder, console_url):
    """Start a provider that sends browsers back to this console."""
    node, port = require_version(find_program("node"), "18"), free_port()
    callback = f"{console_url}/sign-in/sso/callback"
    provider = Provider([node, SCRIPT, find_installed("oidc"), port, callback], folder, port)
    provider.expect("nobody@example.com")
    try:
        provider.start()
        yield provider
    finally:
        provider.kill()
