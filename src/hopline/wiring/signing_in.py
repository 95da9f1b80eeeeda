"""Builds the rules for signing in, and the provider of single sign-on, from the settings."""

from hopline.accounts.models import SignInRules
from hopline.accounts.ports import IdentityProvider
from hopline.settings import Settings


def sign_in_rules(settings: Settings) -> SignInRules:
    return SignInRules(settings.console_url, settings.password_sign_in, settings.require_two_factor)


def identity_provider(settings: Settings) -> IdentityProvider | None:
    """Return the provider of single sign-on, if one is set. Authlib is loaded only then."""
    if not (settings.oidc_issuer and settings.oidc_client_id):
        return None
    from hopline.accounts.oidc import OidcProvider

    secret = settings.oidc_client_secret and settings.oidc_client_secret.get_secret_value()
    return OidcProvider(
        settings.oidc_issuer, settings.oidc_client_id, secret or None, settings.oidc_groups_claim
    )
