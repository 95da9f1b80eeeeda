"""The rules about what a webhook hears, and who may manage it.

A webhook is a way of reading links, so it needs `links:read` and no permission of its own. It
hears what its maker may read at the time, within the limits of the key that they used.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from hopline.accounts.authentication import maker_of
from hopline.accounts.store import AccountTables
from hopline.auth.models import Caller, Permission, TeamRole
from hopline.links.access import visible_scope
from hopline.links.events import EventType
from hopline.links.scopes import Scope
from hopline.webhooks.models import Delivery, Webhook
from hopline.webhooks.store import Holder, WebhookTables

# A link of which not even a tombstone is left. Only those who see all links hear of its clicks.
NOBODY = Holder(owner_id=-1, team_id=None)


def scope_of(accounts: AccountTables, webhook: Webhook, now: float) -> Scope:
    """Return the links that a webhook may hear of now. It is empty if its maker has lost access."""
    maker = maker_of(accounts, webhook, now)
    if maker is None or not maker.may_somewhere(Permission.LINKS_READ):
        return Scope()
    if webhook.team_id is None:
        return visible_scope(maker)
    has_team = accounts.teams.count(id=webhook.team_id) > 0
    return visible_scope(maker, str(webhook.team_id)) if has_team else Scope()


def audible_parts(
    tables: WebhookTables, scope: Scope, deliveries: Sequence[Delivery]
) -> list[Delivery | None]:
    """Return for each delivery what may be sent of it now, by whose its links are now.

    That is all of it, a batch with fewer clicks, or None.
    """
    if scope.is_everyone:
        return list(deliveries)
    holders = tables.links.holders({each for one in deliveries for each in _links_in(one)})
    return [_audible_part(scope, holders, delivery) for delivery in deliveries]


def may_manage(caller: Caller, webhook: Webhook) -> bool:
    """Return whether the caller may see and change a webhook.

    Whoever changes its URL gets its events. So a limited key manages only the webhooks that it
    made, and a team's manager only those that are limited to the team.
    """
    key = caller.key
    if caller.is_administrator or (key is not None and key.id == webhook.maker_key_id):
        return True
    if key is not None and (key.permissions is not None or key.team_id is not None):
        return False
    is_manager = caller.teams.get(webhook.team_id or 0) is TeamRole.MANAGER
    return is_manager or caller.user_id == webhook.maker_id


def _links_in(delivery: Delivery) -> list[int]:
    return [delivery.link_id] if delivery.link_id else list(map(int, delivery.link_ids.split()))


def _audible_part(scope: Scope, holders: dict[int, Holder], delivery: Delivery) -> Delivery | None:
    if delivery.link_id is not None:
        return delivery if scope.includes(holders.get(delivery.link_id, delivery)) else None
    if delivery.type is not EventType.CLICKS_STORED:
        return delivery
    hidden = {
        str(each) for each in _links_in(delivery) if not scope.includes(holders.get(each, NOBODY))
    }
    if not hidden:
        return delivery
    clicks = msgspec.json.decode(delivery.data)["clicks"]
    kept = [click for click in clicks if click["link_id"] not in hidden]
    return replace(delivery, data=msgspec.json.encode({"clicks": kept}).decode()) if kept else None
