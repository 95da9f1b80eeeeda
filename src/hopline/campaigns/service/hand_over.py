"""Moves a user's campaigns along with their links in a hand-over."""

from msgspec.structs import replace

from hopline.auth.models import Caller
from hopline.campaigns.models import MAX_NAME_LENGTH, Campaign, comparable
from hopline.campaigns.service.campaigns import log_change
from hopline.campaigns.store import CampaignStore, CampaignTables
from hopline.core.clock import Clock
from hopline.links.service.ownership import Heir, require_heir


class CampaignHandOver:
    """The `Belongings` that `HandOverService` moves. That service checks the permission."""

    def __init__(self, store: CampaignStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock

    def has_any(self, user_id: int) -> bool:
        with self._store.reading() as tables:
            return tables.campaigns.first(owner_id=user_id) is not None

    def hand_over(self, caller: Caller, user_id: int, heir: Heir) -> None:
        with self._store.writing() as tables:
            require_heir(tables.owners, heir)
            for old in tables.campaigns.all(owner_id=user_id):
                new = replace(
                    old, owner_id=heir.owner_id or user_id, team_id=old.team_id or heir.team_id
                )
                if new != old:
                    tables.move(new := _with_free_name(tables, new))
                    log_change(tables, caller, self._clock(), new, _logged(old), _logged(new))


def _with_free_name(tables: CampaignTables, campaign: Campaign) -> Campaign:
    """Return a campaign with a number after its name, if its heir has one of that name."""
    name, number = campaign.name, 1
    while other := tables.named(comparable(name), campaign.owner_id, campaign.team_id):
        if other.id == campaign.id:
            break
        ending = f" ({(number := number + 1)})"
        name = campaign.name[: MAX_NAME_LENGTH - len(ending)] + ending
    return replace(campaign, name=name, folded_name=comparable(name))


def _logged(campaign: Campaign) -> dict[str, object]:
    ids = {"owner": campaign.owner_id, "team": campaign.team_id}
    return {"name": campaign.name} | {name: each and str(each) for name, each in ids.items()}
