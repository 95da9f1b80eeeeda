import pytest

from tests.support.databases import ENGINES


@pytest.fixture(params=ENGINES)
def on_every_engine(request, settings):
    """Put the API of a test on each engine in turn. It must come before the `api` fixture."""
    if request.param == "sqlite":
        yield
        return
    server = request.getfixturevalue(request.param)
    with server.emptied_database():
        settings["database_url"] = server.reused_url
        yield
