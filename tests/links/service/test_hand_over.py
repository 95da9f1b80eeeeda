"""Giving all of a user's links to another user or to a team."""

import pytest

from hopline.core.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from hopline.links.jobs import archive_ended
from hopline.links.models import Lifecycle
from hopline.links.store.links import LinkStore

pytestmark = pytest.mark.anyio


async def hand_over(company, owner=None, team=None, by="admin", user="editor"):
    user_id, owner_id = (str(company.ids.get(each, each or "")) for each in (user, owner))
    return await company.hand_overs.hand_over(company.caller(by), user_id, owner_id, team)


@pytest.mark.also_sharded
async def test_a_deleted_users_links_move_wherever_they_are_and_stay_there(company, clock):
    await company.make("editor", "live")
    await company.make("editor", "ended", expires_at=clock() + 1)
    await company.make("editor", "shared", company.teams.hr)
    for _ in range(2):
        await company.make("editor", "trashed")
        await company.delete("editor", "trashed")
    archive_ended(company.store, clock() + 2, 10)
    with company.accounts.writing() as tables:
        tables.users.delete(id=company.ids["editor"])
    assert [await hand_over(company, owner="manager") for _ in range(2)] == [5, 0]
    assert [await company.codes("manager", lifecycle=each) for each in Lifecycle] == [
        ["live"],
        ["trashed", "trashed"],
        ["ended"],
    ]
    shared = await company.get("outsider", "shared")
    assert (shared.owner_id, shared.team_id) == (company.ids["manager"], int(company.teams.hr))
    assert (await company.get("manager", "ended")).options.url == "https://example.com/"
    assert (await company.trash.restore(company.caller("manager"), "trashed")).options.enabled


async def test_a_team_gets_the_personal_links_but_not_those_of_other_teams(company_on_sqlite):
    company = company_on_sqlite
    await company.make("editor", "personal")
    await company.make("editor", "salaries", company.teams.hr)
    assert await hand_over(company, team=company.teams.sales) == 1
    assert await company.codes("viewer") == ["personal"]


async def test_a_hand_over_that_was_cut_off_finishes_when_repeated(company, monkeypatch):
    for number in range(5):
        await company.make("editor", f"link-{number}")
    real, commits = LinkStore.transaction, iter(range(3))

    def failing_transaction(store):
        if next(commits, None) is None:
            raise UnavailableError("The database has gone.")
        return real(store)

    monkeypatch.setattr("hopline.links.service.ownership.LINKS_IN_A_COMMIT", 2)
    with monkeypatch.context() as patch:
        patch.setattr(LinkStore, "transaction", failing_transaction)
        with pytest.raises(UnavailableError):
            await hand_over(company, owner="manager")
    assert len(await company.codes("manager")) == 4
    assert await hand_over(company, owner="manager") == 1
    assert (len(await company.codes("manager")), await company.codes("editor")) == (5, [])


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        ({}, InvalidError),
        ({"owner": "editor"}, InvalidError),
        ({"owner": "999"}, InvalidError),
        ({"team": "999"}, InvalidError),
        ({"team": "sales"}, InvalidError),
        ({"owner": "manager", "user": "999"}, NotFoundError),
        ({"owner": "manager", "user": "0"}, NotFoundError),
        ({"owner": "manager", "by": "moderator"}, ForbiddenError),
        ({"owner": "manager", "by": "manager"}, ForbiddenError),
    ],
)
async def test_a_bad_hand_over_moves_nothing(company_on_sqlite, request_, error):
    await company_on_sqlite.make("editor", "a")
    with pytest.raises(error):
        await hand_over(company_on_sqlite, **request_)
    assert await company_on_sqlite.codes("editor") == ["a"]
