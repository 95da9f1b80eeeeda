import pytest


@pytest.fixture
def send(api):
    """Imports a file through the API, as the operator or as a member of `staff`."""

    async def send(content, by=None, status=200, **query):
        headers = {"Authorization": f"Bearer {by.key['key']}"} if by else {}
        body = content.encode() if isinstance(content, str) else content
        answer = await api.post("/imports", content=body, params=query, headers=headers)
        assert answer.status_code == status, answer.text
        return answer.json()

    return send


@pytest.fixture
def stored(api):
    async def stored():
        links = (await api.get("/links", params={"limit": 1000})).json()["items"]
        return {link["code"]: link for link in links}

    return stored
