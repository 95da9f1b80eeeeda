"""Finds the campaign that a page about links names."""

from hopline.campaigns.models import Campaign
from hopline.core.errors import NotFoundError
from hopline.web.deps import Services
from hopline.web.viewer import Viewer


async def visible_campaign(
    app: Services, viewer: Viewer, campaign_id: int | None
) -> Campaign | None:
    """Return a campaign, unless it is deleted or hidden. Its links may have moved on without it."""
    if campaign_id is None:
        return None
    try:
        return await app.campaigns.get(viewer.caller, str(campaign_id))
    except NotFoundError:
        return None
