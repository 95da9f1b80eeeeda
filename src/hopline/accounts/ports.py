"""What single sign-on needs from a provider. Only an installation that has one loads Authlib."""

from typing import Protocol

from hopline.accounts.models import Profile, ProviderVisit


class IdentityProvider(Protocol):
    """Raises `UnavailableError` in an outage, and `UnauthorizedError` for an invalid answer."""

    async def begin(self, redirect_uri: str) -> tuple[str, ProviderVisit]:
        """Return the address to send the browser to, and what it must bring back."""

    async def finish(self, redirect_uri: str, visit: ProviderVisit, code: str) -> Profile:
        """Return the person for whom the provider gave out this code."""
