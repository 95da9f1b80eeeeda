import re

from hypothesis import given
from hypothesis import strategies as st

from hopline.conversions.click_ids import ClickIds
from hopline.storage.installation import Secrets

IDS = ClickIds(bytes(range(32)))
NUMBERS = st.integers(0, 2**56 - 1)


@given(NUMBERS, NUMBERS)
def test_an_id_is_short_safe_in_a_url_and_names_its_click(link_id, microsecond):
    click_id = IDS.seal(link_id, microsecond).decode()
    assert re.fullmatch(r"[-\w]{40}", click_id)
    assert IDS.open(click_id) == (link_id, microsecond)


def test_an_id_with_any_change_is_refused():
    good = IDS.seal(7, 1_772_366_400_000_000).decode()
    changed = [good[:at] + "AB"[good[at] == "A"] + good[at + 1 :] for at in range(len(good))]
    for bad in [*changed, "", good[:-1], good + "=", good + "\n", "é" * 40]:
        assert IDS.open(bad) is None


def test_an_installations_processes_share_a_key_that_no_other_has(sqlite):
    click_id = ClickIds.load(Secrets(sqlite)).seal(1, 2).decode()
    Secrets(sqlite).forget_expired(1e12)
    assert ClickIds.load(Secrets(sqlite)).open(click_id) == (1, 2)
    assert IDS.open(click_id) is None
