"""Speaks OpenID Connect to the operator's provider, through Authlib: the code flow with PKCE."""

import asyncio
import functools
import logging
import warnings
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx
from authlib.common.errors import AuthlibBaseError
from authlib.deprecate import AuthlibDeprecationWarning
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from joserfc.errors import JoseError

from hopline.accounts.models import Profile, ProviderVisit
from hopline.core.errors import UnauthorizedError, UnavailableError
from hopline.core.http_client import described, may_use_proxy

# Authlib would rather have httpx2, but works with the httpx that the rest of Hopline uses.
with warnings.catch_warnings(action="ignore", category=AuthlibDeprecationWarning):
    from authlib.integrations.httpx_client import AsyncOAuth2Client

log = logging.getLogger(__name__)

DEADLINE = 15  # seconds for all requests of one step together
MAX_IDENTIFIER_LENGTH = 255  # of an issuer or a subject

Claims = Mapping[str, Any]

_tls_context = functools.cache(httpx.create_ssl_context)


class _Client(AsyncOAuth2Mixin[Any], AsyncOpenIDMixin, BaseApp[Any]):
    """Authlib's client, without a web framework's session."""

    client_cls = AsyncOAuth2Client


class OidcProvider:
    """The provider of single sign-on.

    Its metadata and keys are fetched for each sign-in. So a rotated key works at once, a withdrawn
    one does not, and nobody is sent to a provider that is down.
    """

    def __init__(
        self, issuer: str, client_id: str, client_secret: str | None, groups_claim: str | None
    ) -> None:
        self._issuer = issuer
        self._client_id = client_id
        self._client_secret = client_secret
        self._groups_claim = groups_claim

    async def begin(self, redirect_uri: str) -> tuple[str, ProviderVisit]:
        """Return the address to send the browser to, and what it must bring back."""
        async with self._client() as client:
            scopes = ["openid", "email", "profile"]
            # Some providers need this scope for the claim, and others refuse it as unknown.
            if self._groups_claim and "groups" in client.server_metadata.get(
                "scopes_supported", ()
            ):
                scopes.append("groups")
            made = await client.create_authorization_url(redirect_uri, scope=" ".join(scopes))
        return made["url"], ProviderVisit(made["state"], made["nonce"], made["code_verifier"])

    async def finish(self, redirect_uri: str, visit: ProviderVisit, code: str) -> Profile:
        """Exchange the code for an ID token, validate that, and return whom it is about."""
        async with self._client() as client:
            token = await client.fetch_access_token(
                redirect_uri, code=code, code_verifier=visit.code_verifier
            )
            if (claims := await client.parse_id_token(token, visit.nonce)) is None:
                raise ValueError("the provider sent no ID token")
            lacks_groups = self._groups_claim and self._groups_claim not in claims
            needs_more = lacks_groups or not _verified_email(claims)
            more: Claims = {}
            if needs_more and "userinfo_endpoint" in client.server_metadata:
                # With the ID token's claims, Authlib checks that both are about the same subject.
                more = await client.userinfo(token={**token, "userinfo": claims})
            return self._profile(claims, more)

    def _profile(self, claims: Claims, more: Claims) -> Profile:
        issuer, subject = claims["iss"], claims["sub"]
        for text in (issuer, subject):
            is_text = isinstance(text, str) and text.isprintable()
            if not (is_text and 0 < len(text) <= MAX_IDENTIFIER_LENGTH):
                raise ValueError("the issuer or the subject is not a short text")
        both = {**more, **claims}
        email = _verified_email(claims) or _verified_email(more)
        return Profile(issuer, subject, email, str(both.get("name") or ""), self._groups(both))

    def _groups(self, claims: Claims) -> tuple[str, ...] | None:
        """Return the groups, or None if teams do not follow them or the list was too long.

        Providers leave the claim out for someone who has no groups.
        """
        if not self._groups_claim:
            return None
        groups = claims.get(self._groups_claim)
        groups = [groups] if isinstance(groups, str) else groups
        if isinstance(groups, list) and all(isinstance(group, str) for group in groups):
            return tuple(groups)
        about = {"sub": claims["sub"]}
        if groups is not None:
            log.warning("the groups claim is not a list of names, so it gives no team", extra=about)
        elif _has_overflowed(claims, self._groups_claim):
            log.warning("too many groups for the token, so teams stay as they are", extra=about)
            return None
        return ()

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[_Client]:
        """Yield a client that has the provider's metadata, and explain any failure in the block."""
        trust_env = may_use_proxy(self._issuer)
        options: dict[str, Any] = {
            "code_challenge_method": "S256",
            "timeout": DEADLINE,
            "trust_env": trust_env,
            "verify": await asyncio.to_thread(_tls_context, trust_env=trust_env),
        }
        client = _Client(
            FrameworkIntegration("oidc"),
            client_id=self._client_id,
            client_secret=self._client_secret,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs=options,
            user_agent="Hopline",
        )
        try:
            async with asyncio.timeout(DEADLINE):
                metadata = await client.load_server_metadata()
                methods = metadata.get("token_endpoint_auth_methods_supported")
                if self._client_secret and methods and "client_secret_basic" not in methods:
                    client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
                yield client
        except (httpx.HTTPError, TimeoutError) as error:
            reason = described(error)
            if isinstance(error, httpx.HTTPStatusError):
                reason = f"status {error.response.status_code} from {error.request.url.path}"
            log.warning("single sign-on is unavailable", extra={"reason": reason})
            raise UnavailableError(
                "The single sign-on provider does not answer. Try again later."
            ) from None
        # Authlib raises the built-in errors for an answer that is not OpenID Connect at all.
        except (AuthlibBaseError, JoseError, ValueError, LookupError, RuntimeError) as error:
            log.warning("single sign-on refused", extra={"reason": str(error)})
            raise UnauthorizedError(
                "The provider's answer was not valid. Try again. The server's log says why."
            ) from None


def _has_overflowed(claims: Claims, name: str) -> bool:
    """Return whether the provider says that a claim is kept elsewhere, as Microsoft Entra does."""
    elsewhere = claims.get("_claim_names")
    if isinstance(elsewhere, dict) and name in elsewhere:
        return True
    return name == "groups" and _is_true(claims.get("hasgroups"))


def _is_true(flag: object) -> bool:
    # Some providers send a flag as text.
    return flag is True or flag in ("true", "1")


def _verified_email(claims: Claims) -> str:
    # Microsoft Entra has only `xms_edov`, which says that the owner of the email's domain is known.
    is_verified = _is_true(claims.get("email_verified", claims.get("xms_edov")))
    return str(claims.get("email") or "") if is_verified else ""
