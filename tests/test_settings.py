import re
from ipaddress import ip_network
from pathlib import Path

import pytest

from hopline.core.errors import SetupError
from hopline.settings import Settings
from hopline.settings_loader import load_settings, unknown_variables


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "hopline.toml"


def test_a_flag_beats_the_environment_which_beats_the_file(config, monkeypatch):
    config.write_text("port = 1\nadmin_port = 1\nworkers = 1")
    monkeypatch.setenv("HOPLINE_PORT", "2")
    monkeypatch.setenv("HOPLINE_ADMIN_PORT", "2")
    settings = load_settings(port=3, workers=None)
    assert (settings.port, settings.admin_port, settings.workers) == (3, 2, 1)


def test_both_ports_are_on_loopback_unless_each_is_told_otherwise():
    assert Settings().host == Settings(host="0.0.0.0").admin_host == "127.0.0.1"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PORT", "eighty"),
        ("PORT", "70000"),
        ("ADMIN_KEY", "too-short"),
        ("BASE_URL", "sho.rt"),
        ("BASE_URL", "https://sho.rt/?x=1"),
        ("BASE_URL", "https://me:secret@sho.rt"),
        ("TRUSTED_PROXIES", "10.0.0.0/8,proxy"),
        ("CACHE_SIZE", "64"),
        ("SPOOL_SIZE", "1MB"),
        ("DATA", "~no-such-user/data"),
        ("IDLE_TIMEOUT", "soon"),
        ("IDLE_TIMEOUT", "0s"),
        ("CODE_LENGTH", "0"),
        ("CODE_STRATEGY", "uuid"),
        ("CODE_ALPHABET", "base58"),
        ("REDIRECT_STATUS", "304"),
        ("MAX_LIFETIME", "forever"),
        ("COUNTRY_HEADER", "CF-IPCountry: DE"),
        ("COUNTRY_HEADER", "Without-A-Trusted-Proxy"),
        ("THREAT_FEEDS", "ftp://secret.example/list"),
        ("SAFE_BROWSING_KEY", "too-short"),
        ("CREATE_RATE", "-1"),
        ("LOG_LEVEL", "loud"),
    ],
)
def test_a_bad_value_is_named_and_no_secret_is_repeated(monkeypatch, name, value):
    monkeypatch.setenv(f"HOPLINE_{name}", value)
    with pytest.raises(SetupError, match=f"^HOPLINE_{name}: ") as raised:
        load_settings()
    assert not re.search("too-short|secret", raised.value.detail)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"base_ulr = 'https://sho.rt'", "base_ulr in hopline.toml: .* did you mean base_url"),
        (b"port = 'x'", "port in hopline.toml"),
        (b"max_lifetime = '1d'\ndefault_lifetime = '2d'", "default_lifetime .* MAX_LIFETIME"),
        (b"port = ", "hopline.toml is not valid TOML"),
        (
            "# 发布前的设置\rhost = '".encode() + b"\xff'",
            "hopline.toml, line 2: .* damaged.* UTF-8",
        ),
        ("port = 81\n".encode("utf-16") + b"x", "hopline.toml, line 2: .* damaged.* UTF-8"),
        ("port = 81\nhost = “a”".encode(), "line 2.* U.201C LEFT DOUBLE QUOTATION MARK"),
        (b"#" * 2_000_000, "larger than 1 MB"),
    ],
    ids=[
        "misspelt",
        "value",
        "lifetimes",
        "syntax",
        "damaged",
        "cut",
        "quotes",
        "size",
    ],
)
def test_a_fault_in_the_file_is_named(config, content, message):
    config.write_bytes(content)
    with pytest.raises(SetupError, match=message):
        load_settings()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(config, encoding):
    config.write_bytes("reserved_words = ['活动']\r\nPORT = 81\r\n".encode(encoding))
    assert load_settings() == Settings(reserved_words="活动", port=81)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize(
    ("encoding", "comment", "word"),
    [
        *((each, "保留的短码", "活动") for each in ("utf-8", "utf-16-le", "utf-16-be", "gb18030")),
        ("gb18030", "春", "sale"),
        ("cp1252", "Mots réservés", "menü"),
    ],
)
def test_a_file_gives_the_same_settings_in_any_encoding(config, encoding, comment, word, end):
    config.write_bytes(f"# {comment}{end}reserved_words = ['{word}']{end}".encode(encoding))
    assert load_settings() == Settings(reserved_words=word)


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("HOPLINE_CONFIG", "elsewhere.toml")
    with pytest.raises(SetupError, match=r"cannot read elsewhere\.toml"):
        load_settings()


def test_lists_are_comma_separated_or_arrays(config, monkeypatch):
    config.write_text("reserved_words = ['a', 'b']")
    monkeypatch.setenv("HOPLINE_TRUSTED_PROXIES", "127.0.0.1, 10.1.0.0/8,::1")
    settings = load_settings()
    assert settings.reserved_words == ("a", "b")
    assert settings.trusted_proxies == tuple(map(ip_network, ["127.0.0.1", "10.0.0.0/8", "::1"]))


def test_sizes_and_durations_have_units():
    settings = Settings(cache_size="2 GB", idle_timeout="2m", request_timeout=5)
    assert (settings.cache_size, settings.idle_timeout, settings.request_timeout) == (2**31, 120, 5)


@pytest.mark.parametrize("base_url", ["https://SHO.RT/s", "https://sho.rt:443/s/"])
def test_the_base_url_has_one_spelling(base_url):
    assert Settings(base_url=base_url).public_url == "https://sho.rt/s"


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [
        ("DATABSE_URL", "postgresql://db/secret", "DATABASE_URL"),
        ("_DATABASE_URL", "postgresql://db/secret", "DATABASE_URL"),
        ("DB", "mysql://db/secret", "DATABASE_URL"),
        ("BASEURL", "https://sho.rt", "BASE_URL"),
        ("ULR", "https://sho.rt", "URL"),
        ("prot", "80", "PORT"),
        ("DATA_DIR", "/srv/hopline", "DATA"),
        ("CONFG", "other.toml", "CONFIG"),
    ],
)
def test_a_misspelt_variable_stops_with_the_likely_name(monkeypatch, name, value, meant):
    monkeypatch.setenv(f"HOPLINE_{name}", value)
    with pytest.raises(SetupError) as raised:
        load_settings()
    assert raised.value.detail == (
        f"HOPLINE_{name}: there is no such setting; did you mean HOPLINE_{meant}?"
    )


def test_a_misspelt_key_in_the_file_stops_with_the_likely_name(config):
    config.write_text("HOPLINE_DATABSE_URL = 'postgresql://db/hopline'")
    with pytest.raises(SetupError, match="did you mean database_url"):
        load_settings()


@pytest.mark.parametrize("service", ["", "ADMIN_", "METRICS_", "REDIS_"])
def test_the_variables_of_a_kubernetes_service_change_nothing(monkeypatch, service):
    links = {
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "80",
        "SERVICE_PORT_HTTP": "80",
        "PORT": "tcp://10.0.0.1:80",
        "PORT_80_TCP": "tcp://10.0.0.1:80",
        "PORT_80_TCP_ADDR": "10.0.0.1",
        "PORT_80_TCP_PORT": "80",
    }
    for name, value in links.items():
        monkeypatch.setenv(f"HOPLINE_{service}{name}", value)
    assert (load_settings(), unknown_variables()) == (Settings(), [])


def test_a_variable_that_is_like_no_setting_is_only_noticed(monkeypatch):
    monkeypatch.setenv("HOPLINE_VERSION", "0.1.0")
    monkeypatch.setenv("HOPLINE_PORT", "80")
    assert (load_settings().port, unknown_variables()) == (80, ["HOPLINE_VERSION"])


def test_every_setting_is_documented():
    page = (Path(__file__).parents[1] / "docs/reference/settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []
