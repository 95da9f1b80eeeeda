"""A pytest plugin that decides which tests are thorough ones, and where and when each runs."""

import re
from pathlib import Path

import pytest

SYSTEM = Path(__file__).parents[1] / "system"
CLI = Path(__file__).parents[1] / "cli"
# All tests of one of these fixtures go to the same worker, so that it is started only once.
SYSTEM_FIXTURES = ("browser", "edges", "impatient")
SERVERS = ("clickhouse", "mysql", "mariadb", "postgresql")
CLICKHOUSE_CLUSTERS = ("sharded", "distributed")

# `make test` and CI leave the thorough tests to `make test-all`. They are the variants on MariaDB,
# whose SQL is that for MySQL and which the tests on Spider also run, the variants on ClickHouse's
# clusters, which test_clickhouse_cluster.py covers in short, and the longest sweeps.
THOROUGH_ENGINES = ("mariadb", "partitioned_mariadb", *CLICKHOUSE_CLUSTERS)
THOROUGH_TESTS = re.compile(
    r"""test_no_made_up_request_gets_a_server_error
    | test_a_summary_killed_at_any_step_
    | test_every_part_of_a_report_is_exact_.*clickhouse
    | test_the_feed_misses_no_click_of_a_worker_that_stalls_
    | test_a_stalled_worker_adds_nothing_
    | test_a_search_finds_the_same_with_and_without_the_index\[(fdw|spider)
    | test_no_page_shows_another_teams_links_with_any_filter\[(manager|editor|viewer)
    | test_an_upgrade_that_is_killed_at_every_step_.*(partitioned|fdw|spider)
    | test_an_old_edge_follows_a_new_admin_process_.*(mysql|fdw|spider)""",
    re.VERBOSE,
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if THOROUGH_TESTS.match(item.name) or _parameters(item).intersection(THOROUGH_ENGINES):
            item.add_marker(pytest.mark.thorough)
        if not item.get_closest_marker("xdist_group") and (fixture := _costly_fixture(item)):
            item.add_marker(pytest.mark.xdist_group(fixture))
    # The quick tests come last, to fill the time until every worker is done.
    items.sort(key=lambda item: (not _is_system(item), not item.get_closest_marker("xdist_group")))


def _costly_fixture(item):
    """Return the name of a slow fixture that the test uses, or None.

    A parameter may name the fixture, as those of `database` do.
    """
    names = {*item.fixturenames, *_parameters(item)}
    if names.intersection(CLICKHOUSE_CLUSTERS):
        names.add("clickhouse")
    costly = SYSTEM_FIXTURES + SERVERS if _is_system(item) else SERVERS
    if item.path.is_relative_to(CLI):
        costly += ("server",)
    return next(filter(names.__contains__, costly), None)


def _parameters(item):
    """Return those of a test's parameters that are strings."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return {each for each in values if isinstance(each, str)}


def _is_system(item):
    return item.path.is_relative_to(SYSTEM)
