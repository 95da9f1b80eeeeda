"""The data folders of the scenario `scale`: many links, and ten clicks for each of them."""

import json
import random
import sqlite3
from contextlib import closing

from bench.clicks import QUIET_CLICKS, month_of_clicks
from bench.measure import expect
from bench.servers import Hopline
from bench.stock import prune_feed

CLICKS_OF_A_LINK = 10
# A team, a tag and a campaign have as many links and clicks at every size.
GROUP_LINKS = 1000
GROUP_CLICKS = 100_000
GROUP_TAG = "poster"
RARE_TITLE = "春季促销海报"
RARE_TITLES = 5  # how many links have that title


def scaled_folder(stock, size):
    """Return a data folder with `size` links and their clicks, and the names that it uses.

    The folder is kept for later runs.
    """
    folder = stock.folder / f"scale-{size}"
    if not (file := folder / "names.json").exists():
        codes = stock.codes(size)
        print(f"  (storing {size * CLICKS_OF_A_LINK:,} clicks)", flush=True)
        with Hopline(stock.copy(stock.folder / f"links-{size}", folder.name)) as server:
            server.rest()
            names = _fill(server, folder, codes)
            server.rest()
            expect(server.stored_clicks() == size * CLICKS_OF_A_LINK, "clicks were lost")
        prune_feed(folder)
        file.write_text(json.dumps(names))
    return folder, json.loads(file.read_text())


def _fill(server, folder, codes):
    """Make the three groups and store the clicks. Return the names by which to ask for them.

    The links of the team and the tag are spread evenly. A campaign's are neighbours.
    """
    stride = len(codes) // GROUP_LINKS
    team = server.api.post("/teams", json={"name": "Print"}).raise_for_status().json()["id"]
    groups = [
        [_edit(server, code, team=team) for code in codes[1::stride]],
        [_edit(server, code, tags=[GROUP_TAG]) for code in codes[2::stride]],
    ]
    for code in codes[3 :: len(codes) // RARE_TITLES]:
        _edit(server, code, title=RARE_TITLE)
    campaign = _new_campaign(server)
    page = server.api.get("/links", params={"campaign": campaign, "limit": GROUP_LINKS})
    groups.append([int(link["id"]) for link in page.raise_for_status().json()["items"]])
    expect(all(len(ids) == GROUP_LINKS for ids in groups), "a group has the wrong size")

    names = {"team": team, "campaign": campaign, "busiest": codes[-2], "quiet": codes[-1]}
    busiest, quiet = (int(server.api.get(f"/links/{code}").json()["id"]) for code in codes[-2:])
    dice, in_groups = random.Random(len(codes)), [each for ids in groups for each in ids]
    others = list(_link_ids(folder) - {busiest, quiet, *in_groups})
    evenly = in_groups * (GROUP_CLICKS // GROUP_LINKS) + [quiet] * QUIET_CLICKS
    dice.shuffle(others)
    dice.shuffle(evenly)
    count = len(codes) * CLICKS_OF_A_LINK
    server.spool(month_of_clicks(count, [busiest, *others], evenly=evenly))
    return names


def _edit(server, code, **fields):
    """Edit a link, and return its id."""
    return int(server.api.patch(f"/links/{code}", json=fields).raise_for_status().json()["id"])


def _new_campaign(server):
    sheet = "\n".join(["customer", *(f"c{number}" for number in range(GROUP_LINKS))])
    query = {"name": "spring", "url": "https://www.example.com/sale?c={customer}"}
    return (
        server.api.post("/campaigns", params=query, content=sheet).raise_for_status().json()["id"]
    )


def _link_ids(folder):
    with closing(sqlite3.connect(folder / "links.db")) as database:
        return {link_id for (link_id,) in database.execute("SELECT link_id FROM link_counts")}
