"""Gives an installation teams, a trash, an erasure and ways of signing in, to be moved."""

import sqlalchemy as sa

from hopline.storage import schema
from tests.support.staff import Staff

_PATHS = ("/links", "/links?deleted=true", "/links?deleted=true&tag=print", "/teams", "/domains")


async def fill_with_teams(api, database):
    """Return the `Holder` of a team's key, which has `shared` and, in the trash, `trashed`."""
    editor = await Staff(api).join("member")
    team = (await api.post("/teams", json={"name": "销售"})).json()["id"]
    user_id, more = int(editor.user["id"]), {"team": team, "tags": ["print"]}
    for method, path, body in [
        ("PUT", f"/teams/{team}/members/{user_id}", {"role": "editor"}),
        ("POST", "/domains", {"host": "sales.example", "teams": [team]}),
        ("POST", "/invitations", {"email": "new@example.com", "team": team}),
        ("POST", f"/users/{user_id}/password-reset", None),
    ]:
        (await api.request(method, path, json=body)).raise_for_status()
    await editor.shorten("personal")
    for code in ("shared", "trashed", "erased"):
        await editor.shorten(code, f"https://example.com/{code}-target", **more)
    for path in ("/links/trashed", "/links/erased?erase=true"):
        (await editor("DELETE", path)).raise_for_status()
    identity = {"issuer": "https://id.example", "subject": "Ab1", "created_at": 0.5}
    factor = {"secret": "A" * 32, "last_step": 1, "recovery_digests": ["ab"], "failures": 2}
    with database.writing() as connection:
        connection.execute(schema.identities.insert().values(user_id=user_id, **identity))
        factors = schema.second_factors.insert().values(user_id=user_id, locked_until=0, **factor)
        connection.execute(factors)
    return await editor.make_key(team=team)


async def seen_by(holder):
    """Return what the holder of a key gets from the lists that teams and the trash affect."""
    return [(await holder("GET", path)).raise_for_status().json() for path in _PATHS]


def rows_of(database, *names):
    """Return the rows of these tables, by name. Each table must have some."""
    with database.reading() as connection:
        tables = (schema.metadata.tables[name] for name in names)
        rows = {each.name: connection.execute(sa.select(each)).all() for each in tables}
    assert all(rows.values()), rows
    return rows
