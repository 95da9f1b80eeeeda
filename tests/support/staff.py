"""Users with keys of their own, who share the `api` fixture's client."""

import itertools

PASSWORD = "a password for the tests"


class Holder:
    """The holder of an API key. Calling it sends a request with that key."""

    def __init__(self, api, key, user=None):
        self._api = api
        self.key = key
        self.user = user
        self.path = user and f"/users/{user['id']}"

    async def __call__(self, method, path, **body):
        headers = {"Authorization": f"Bearer {self.key['key']}"}
        return await self._api.request(method, path, json=body or None, headers=headers)

    async def status(self, method, path, **body):
        return (await self(method, path, **body)).status_code

    async def shorten(self, code=None, url="https://example.com/", **fields):
        return (await self("POST", "/links", url=url, code=code, **fields)).json()

    async def make_key(self, **fields):
        """Create another key with this one, and return its `Holder`."""
        key = (await self("POST", "/keys", name="made", **fields)).raise_for_status().json()
        return Holder(self._api, key, self.user)


class Staff:
    """Creates users, each with an API key."""

    def __init__(self, api, name="user"):
        self._api = api
        self._name = name
        self._numbers = itertools.count()

    async def join(self, *roles):
        """Create a user with these roles, and return their `Holder`."""
        email = f"{self._name}{next(self._numbers)}@example.com"
        fields = {"email": email, "name": "User", "password": PASSWORD, "roles": roles}
        user = (await self._api.post("/users", json=fields)).raise_for_status().json()
        key = await self._api.post("/keys", json={"name": "first", "user_id": user["id"]})
        return Holder(self._api, key.raise_for_status().json(), user)

    async def join_with(self, *permissions):
        """Create a user whose one role has exactly these permissions."""
        name = f"role{next(self._numbers)}"
        role = await self._api.post("/roles", json={"name": name, "permissions": permissions})
        role.raise_for_status()
        return await self.join(name)
