import pytest

from hopline.core.errors import SetupError
from hopline.core.service_urls import ServiceUrl
from hopline.settings_loader import load_settings
from hopline.wiring.extras import EXTRAS, require_extra


def test_a_url_can_name_several_servers():
    url = ServiceUrl.parse("DB://us%40er:pw@a:1,[::1],b.example/app?key=a+b%21", ["db"])
    assert url.hosts_with(9) == [("a", 1), ("::1", 9), ("b.example", 9)]
    assert (url.user, url.password, url.path) == ("us@er", "pw", "app")
    assert (url.options, str(url)) == ({"key": "a+b!"}, "db://a:1,[::1],b.example/app")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:s3cret@db/app",
        "postgresql://app:s3cret@s3cret/s3cret?#@db/app",
        "postgresql://app@example:s3cret@db/app",
        "postgresql://db/app?password=s3cret",
    ],
)
def test_settings_never_show_a_password(text):
    settings = load_settings(database_url=text)
    assert "s3cret" not in f"{settings!r} {settings.database_url}"
    assert settings.database_url.hosts == (("db", None),)


@pytest.mark.parametrize(
    "text",
    [
        "s3cret",
        "oracle://app:s3cret@db",
        "mysql://app:s3cret",
        "mysql://db/app?password=s3cret@x",
        "mysql://a:s3cret@db:99999/app",
    ],
)
def test_a_bad_url_is_refused_by_its_settings_name_alone(monkeypatch, text):
    monkeypatch.setenv("HOPLINE_DATABASE_URL", text)
    with pytest.raises(SetupError, match="HOPLINE_DATABASE_URL") as refusal:
        load_settings()
    assert "s3cret" not in str(refusal.value)


def test_a_missing_extra_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(EXTRAS, "postgres", ("DATABASE_URL", "no_such_driver"))
    with pytest.raises(SetupError, match=r"pip install '\.\[postgres\]'"):
        require_extra("postgres")
