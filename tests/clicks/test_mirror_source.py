"""The mirror reads the same labels from every kind of links database."""

import pytest

from hopline.clicks.mirror.store import MirrorSource
from hopline.links.lists import LinkQuery
from tests.support.links import create

pytestmark = pytest.mark.anyio


@pytest.mark.also_sharded
async def test_links_are_read_by_id_and_by_code_and_a_deleted_one_has_no_labels(database, links):
    made = [await create(links, code=code, tags=("Print",)) for code in "abc"]
    await links.delete("b")
    source, labels = MirrorSource(database), ["owner:operator", "domain:0", "tag:print"]
    labels.append("spelling:print\x1ePrint")
    first_two = source.links_after(0, made[-1].id, limit=2)
    assert [(link.code, link.labels) for link in first_two] == [("a", labels), ("b", [])]
    assert sorted(source.links_at([(0, "a"), (0, "b"), (0, "A"), (1, "c")])) == first_two
    assert sorted(source.ids_in(LinkQuery(tags=["print"]))) == [made[0].id, made[2].id]
    assert len(source.ids_in(LinkQuery(tags=["print"]), limit=1)) == 1
    assert (source.erasures_after(0), source.last_erased_at()) == ([], 0)


async def test_a_code_is_new_only_if_no_earlier_version_can_have_had_it(database, links):
    for code in ("new", "edited", "reused"):
        await create(links, code=code)
    await links.edit("edited", {"title": "A title"})
    await links.delete("reused")
    last = await create(links, code="reused")
    found = MirrorSource(database).links_after(0, last.id, limit=10)
    assert [link.code for link in found if link.has_new_code] == ["new"]
