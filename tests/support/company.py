"""Two teams whose belongings are full of markers, and every kind of caller that a team can have.

The tests that walk all routes look for the markers in each response.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.support.campaigns import Campaigns
from tests.support.clicks import import_clicks
from tests.support.staff import Holder

# The first three have no role but that in Sales. The next two have roles that list much.
USERS = ["manager", "editor", "viewer", "another team's member", "leaver"]
KEYS = ["team's key", "manager's read-only key"]
OUTSIDERS = USERS[3:]

# A marker is a team's word followed by one of these, as in `salestitle`.
LINK_PARTS = {"code", "target", "title", "tag", "referrer", "trashed", "name"}
LISTED_PARTS = LINK_PARTS | {"utm", "campaign", "customer"}
# These are only in a campaign's sheet, in a conversion and in a webhook's URL.
PARTS = LISTED_PARTS | {"recipient", "order", "receiver"}

# Hopline answers for the ending `.invalid` without asking DNS, and can send nothing there.
WEBHOOK = {"url": "https://mine.invalid/", "events": ["conversion.created"]}
SHEET = b"url\nhttps://example.com/mine\n"


@dataclass
class MarkedTeam:
    """A team with a link in use, a link in the trash, and one of each thing that rests on links.

    An id that has not been set names nothing.
    """

    word: str
    id: str
    link_id: str
    trashed_id: str
    member_id: str
    campaign_id: str = "999"
    share_id: str = "999"
    webhook_id: str = "999"
    delivery_id: str = "999"
    share_token: str = ""
    webhook_secret: str = ""

    @property
    def names(self):
        """The values for the parameters in routes' paths."""
        ids = ("campaign_id", "share_id", "webhook_id", "delivery_id")
        names = {"code": self.code, "team_id": self.id, "user_id": self.member_id}
        return names | {name: getattr(self, name) for name in ids}

    @property
    def code(self):
        return f"{self.word}code"

    @property
    def trashed_code(self):
        return f"{self.word}codegone"

    @property
    def tag(self):
        return f"{self.word}tag"

    def parts_in(self, response):
        """Return the parts whose markers are in a response, other than those that were sent."""
        request, marker = response.request, f"{self.word}({'|'.join(PARTS)})"
        is_upload = request.headers.get("content-type", "").startswith("multipart/")
        body = "" if is_upload else request.content
        sent = re.findall(marker, f"{request.url} {body} {request.headers.get('referer')}")
        return set(re.findall(marker, f"{response.headers.raw} {response.text}")) - set(sent)


# It names what does not exist, and another team's things must be answered like it.
NO_TEAM = MarkedTeam("nobodys", "999", "999999", "999998", "999")


@dataclass
class Company:
    sales: MarkedTeam
    people: MarkedTeam
    callers: dict[str, Holder]  # by the names in USERS and KEYS

    def hidden_from(self, kind):
        """Return the teams of which a caller must learn nothing."""
        if kind == "leaver":
            return [self.sales, self.people]
        return [self.sales if kind in OUTSIDERS else self.people]

    def leaks(self, kind, responses):
        """Return the requests whose responses hold a marker that the caller must not see."""
        return {
            f"{response.request.method} {response.request.url}": (team.word, parts)
            for response in responses
            for team in self.hidden_from(kind)
            if (parts := team.parts_in(response))
        }

    def secrets_in(self, responses):
        """Return the requests whose responses repeat what is shown only once, to its maker."""
        teams = (self.sales, self.people)
        secrets = [each for team in teams for each in (team.share_token, team.webhook_secret)]
        return [each.request.url for each in responses if any(s in each.text for s in secrets)]

    def filters(self):
        """Return query strings that ask a list for each team's links, in each way."""
        queries = ["", "deleted=true", "archived=true", "q=example", "sort=-clicks", "format=csv"]
        queries += ["order=arrival", "compare=previous"]
        queries.append(f"owner={self.callers['leaver'].user['id']}")
        for team in (self.sales, self.people):
            queries += [f"team={team.id}", f"team={team.id}&deleted=true", f"tag={team.tag}"]
            queries += [f"code={team.code}", f"q=https://sho.rt/{team.code}"]
            queries += [f"kind=link&subject_id={team.link_id}", f"q={team.word}"]
            queries += [f"campaign={team.campaign_id}", f"external_id={team.word}customer"]
        return queries

    def api_filters(self):
        """Return `filters`, and those that only the API takes."""
        queries = self.filters()
        for team in (self.sales, self.people):
            queries += [f"name={team.word}campaign", f"order=arrival&team={team.id}"]
            queries += [f"order=arrival&campaign={team.campaign_id}", f"utm_source={team.word}utm"]
        return queries


def click_id_for(admin, link_id):
    return admin.services.conversions.click_ids.seal(int(link_id), 1_700_000_000_000_000).decode()


async def found_company(admin, api, staff, team_with, clock):
    """Create the teams Sales and People. The leaver made all their links, and then left both.

    The leaver still has shares of both teams' things, and a webhook that heard of their orders.
    """
    manager, editor, viewer = [await staff.join() for _ in range(3)]
    widely = ("links:read", "links:write", "audit:read", "hot:write")
    other, leaver = [await staff.join_with(*widely) for _ in range(2)]
    sales = await team_with("salesname", manager=manager, editor=editor, viewer=viewer)
    people = await team_with("peoplename", manager=other)
    for team in (sales, people):
        await api.put(f"/teams/{team}/members/{leaver.user['id']}", json={"role": "manager"})
    # Each team's link began in the other team, which must lose its history too.
    marked = [
        await _add_links(api, leaver, clock, "sales", people, sales, viewer),
        await _add_links(api, leaver, clock, "people", sales, people, other),
    ]
    (await leaver("POST", "/webhooks", **WEBHOOK)).raise_for_status()
    for team, its_manager in zip(marked, (manager, other), strict=True):
        await _add_campaign(api, leaver, clock, team)
        await _add_shares(its_manager, leaver, team)
        await _add_webhook_and_order(admin, its_manager, team)
    for team in (sales, people):
        (await api.delete(f"/teams/{team}/members/{leaver.user['id']}")).raise_for_status()
    admin.worker.run_inline()

    async def key_of(holder, **fields):
        fields |= {"name": "made", "user_id": holder.user["id"]}
        return Holder(api, (await api.post("/keys", json=fields)).raise_for_status().json())

    # An administrator's key has the most to give away, if its team does not limit it.
    team_key = await (await staff.join("admin")).make_key(team=sales)
    keys = [team_key, await key_of(manager, permissions=["links:read"])]
    callers = dict(zip(USERS + KEYS, [manager, editor, viewer, other, leaver, *keys], strict=True))
    return Company(*marked, callers)


async def _add_links(api, maker, clock, word, first_team, team, member):
    code, fields = f"{word}code", {"title": f"{word}title", "tags": [f"{word}tag"]}
    fields["utm"] = {"source": f"{word}utm"}
    link = await maker.shorten(code, f"https://example.com/{word}target", team=first_team, **fields)
    gone = await maker.shorten(f"{code}gone", f"https://example.com/{word}trashed", team=team)
    time = datetime.fromtimestamp(clock(), UTC).isoformat()
    click = {"time": time, "referer": f"https://{word}referrer.example/"}
    await import_clicks(api, click | {"code": code}, click | {"code": gone["code"]})
    (await maker("PUT", f"/hot/{code}")).raise_for_status()
    (await maker("PATCH", f"/links/{code}", team=team)).raise_for_status()
    (await maker("DELETE", f"/links/{gone['code']}")).raise_for_status()
    return MarkedTeam(word, team, link["id"], gone["id"], member.user["id"])


async def _add_campaign(api, maker, clock, team):
    campaigns, word = Campaigns(api), team.word
    sheet = f"id,name\n{word}customer,{word}recipient\n"
    query = {"name": f"{word}campaign", "id_column": "id", "team": team.id, "tag": team.tag}
    campaign = await campaigns.create(sheet, maker, **query)
    [link] = await campaigns.links(campaign)
    time = datetime.fromtimestamp(clock(), UTC).isoformat()
    await import_clicks(api, {"time": time, "code": link["code"]})
    team.campaign_id = campaign["id"]


async def _add_shares(manager, leaver, team):
    for path, subject in ways_to_share(team):
        (await leaver("POST", path, **subject)).raise_for_status()
    share = (await manager("POST", "/shares", team=team.id)).raise_for_status().json()
    team.share_id, team.share_token = share["id"], share["url"].partition("token=")[2]


async def _add_webhook_and_order(admin, manager, team):
    fields = WEBHOOK | {"url": f"https://{team.word}receiver.invalid/", "team": team.id}
    webhook = (await manager("POST", "/webhooks", **fields)).raise_for_status().json()
    order = dict.fromkeys(("name", "external_id"), f"{team.word}order")
    order |= {"click_id": click_id_for(admin, team.link_id), "amount": "5", "currency": "EUR"}
    (await manager("POST", "/conversions", **order)).raise_for_status()
    admin.worker.webhooks.events.queue_events()
    [delivery] = (await manager("GET", f"/webhooks/{webhook['id']}/deliveries")).json()["items"]
    team.webhook_id, team.webhook_secret = webhook["id"], webhook["secret"]
    team.delivery_id = delivery["id"]


def ways_to_share(team):
    """Return the API's path and body for each kind of share of a team's things."""
    subjects = [{"code": team.code}, {"campaign": team.campaign_id}, {"team": team.id}]
    return [("/shares", each) for each in subjects] + [
        (f"/shares?team={team.id}", {"tag": team.tag})
    ]


async def state_of(api, team):
    """Return all that a caller could change about a team, as the operator sees it, by subject."""
    lists = {each: f"/{each}?team={team.id}" for each in ("links", "hot", "campaigns", "tags")}
    lists |= {"trash": f"/links?team={team.id}&deleted=true", "team": f"/teams/{team.id}"}
    lists["members"] = f"/teams/{team.id}/members"
    state = {name: (await api.get(path)).raise_for_status().json() for name, path in lists.items()}
    # Once these have been deleted, their state is the error.
    singles = {
        "conversions": f"/links/{team.code}/conversions",
        "share": f"/shares/{team.share_id}",
        "webhook": f"/webhooks/{team.webhook_id}",
        "deliveries": f"/webhooks/{team.webhook_id}/deliveries",
    }
    return state | {name: (await api.get(path)).json() for name, path in singles.items()}
