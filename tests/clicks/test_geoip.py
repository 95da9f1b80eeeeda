import pytest

from hopline.clicks.geoip import MaxMindFile
from hopline.core.ip import pack_address
from tests.support.places import CHINESE_V6, GERMAN, write_places
from tests.support.public_data import public_data


def opened(file, scratch):
    geoip = MaxMindFile(file, scratch, warns=True)
    geoip.refresh()
    return geoip


def country(geoip, address=GERMAN):
    return geoip.country(pack_address(address))


def test_maxminds_own_file_is_read(tmp_path):
    geoip = opened(public_data("GeoLite2-City-Test.mmdb"), tmp_path)
    assert [country(geoip, address) for address in ("81.2.69.142", "127.0.0.1")] == ["GB", ""]
    assert geoip.locate(pack_address("81.2.69.142")) == ("GB", "England, GB", "London, GB")
    assert (geoip.country(b""), list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize(
    ("record", "codes"),
    [
        (lambda code: {"country": {"iso_code": code}}, ["DE", "CN"]),
        (lambda code: {"country_code": code, "country": "Name"}, ["DE", "CN"]),
        (lambda code: {"country": code}, ["DE", "CN"]),
        (lambda code: {"country": "Name"}, ["", ""]),
        (lambda code: {"autonomous_system_number": 1}, ["", ""]),
        (lambda code: [code], ["", ""]),
    ],
)
def test_each_makers_layout_gives_a_code_or_nothing(tmp_path, record, codes):
    geoip = opened(write_places(tmp_path / "places.mmdb", record), tmp_path)
    assert [country(geoip), country(geoip, CHINESE_V6)] == codes


@pytest.mark.parametrize(
    ("fields", "region"),
    [
        (
            {"subdivisions": [{"names": {"en": "Bavaria"}}, {"names": {"en": "Upper"}}]},
            "Bavaria, DE",
        ),
        ({"region": "Bavaria"}, "Bavaria, DE"),
        ({"subdivisions": "Bavaria", "region": 7}, ""),
        ({"subdivisions": []}, ""),
    ],
)
def test_each_makers_layout_gives_a_region_or_nothing(tmp_path, caplog, fields, region):
    file = write_places(tmp_path / "places.mmdb", lambda code: {"country": code.lower(), **fields})
    assert opened(file, tmp_path).locate(pack_address(GERMAN)) == ("DE", region, "")
    assert caplog.records == []


@pytest.mark.parametrize(
    ("city", "name"),
    [({"names": {"en": "Munich"}}, "Munich, DE"), ("Munich", "Munich, DE"), ({"id": 1}, "")],
)
def test_each_makers_layout_gives_a_city_or_nothing(tmp_path, city, name):
    file = write_places(tmp_path / "places.mmdb", lambda code: {"country": code, "city": city})
    assert opened(file, tmp_path).locate(pack_address(GERMAN)).city == name


@pytest.mark.parametrize("kept_bytes", [0, 100, None])
def test_a_damaged_file_means_no_locations_and_one_warning_until_it_is_whole(
    tmp_path, caplog, kept_bytes
):
    file = write_places(tmp_path / "places.mmdb")
    geoip = opened(file, tmp_path)
    if kept_bytes is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:kept_bytes])
    assert country(geoip) == "DE"
    geoip.refresh()
    geoip.refresh()
    assert (country(geoip), [record.levelname for record in caplog.records]) == ("", ["WARNING"])
    write_places(file, lambda code: {"country": "AT"})
    geoip.refresh()
    assert country(geoip) == "AT"
