"""The SQL for shares, on every engine."""

import pytest

from hopline.accounts.models import SignInRules
from hopline.accounts.store import open_account_store
from hopline.auth.models import OPERATOR, digest_of
from hopline.core.records import Paging
from hopline.shares.service.shares import ShareRequest, ShareService
from hopline.shares.store import shares_in
from tests.support.links import draft, open_link_services

pytestmark = pytest.mark.anyio


async def test_shares_are_stored_found_by_their_token_and_revoked(database, clock):
    store, rules = open_account_store(database), SignInRules("https://admin", True, False)
    with open_link_services(database, clock) as links:
        service = ShareService(store, links.reader, rules, clock)
        await links.creator.create(OPERATOR, draft(code="a"))
        of_link, _ = await service.add(OPERATOR, ShareRequest(code="a"))
        of_tag, url = await service.add(OPERATOR, ShareRequest(tag="双11 🎉", within="personal"))
        with store.reading() as tables:
            digest = digest_of(url.partition("=")[2].encode())
            assert shares_in(tables).first(digest=digest) == of_tag.share
        await service.revoke(OPERATOR, str(of_tag.share.id))
        assert (await service.page(OPERATOR, Paging())).items == [of_link]
