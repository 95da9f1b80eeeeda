"""Roles by themselves, each on a data folder of its own, with real servers between them."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import engines, redis
from tests.support.ports import free_port
from tests.support.processes import Server, run
from tests.support.waiting import eventually

E = "https://example.com"


@contextmanager
def roles(folder, names, **settings):
    """All are started at once."""
    with ExitStack() as stack:
        servers = []
        for number, name in enumerate(names):
            (folder / str(number)).mkdir()
            servers.append(Server(folder / str(number), name, **settings))
            stack.callback(servers[-1].kill)
        yield [stack.enter_context(server) for server in servers]


def clicks(admin, code):
    """By the report and by the link, or None in an outage."""
    answers = [admin.api.get(f"/links/{code}{below}") for below in ("/stats", "")]
    return [answer.json().get("clicks") for answer in answers]


def test_two_of_each_role_serve_as_one_and_get_over_an_outage(tmp_path, clickhouse):
    with ExitStack() as stack:
        postgres, broker = map(stack.enter_context, (engines.postgresql(), redis.single()))
        settings = {"database_url": postgres.new_url(), "redis_url": broker.url}
        settings["clickhouse_url"] = stack.enter_context(clickhouse.database())
        servers = stack.enter_context(roles(tmp_path, ["edge", "admin", "worker"] * 2, **settings))
        edges, admins, workers = (servers[start::3] for start in range(3))
        serve_as_one(edges, admins)
        get_over_an_outage(edges, admins, [postgres, broker])
        serve_from_redis_alone(edges[0], admins[0], postgres, broker)
        workers[0].kill()
        for edge in edges:
            assert edge.visit("/a").status == 302
            assert edge.stop() == 0
        eventually(lambda: clicks(admins[1], "a") == [24, 24])
    assert [server.log for server in servers if '"level": "error"' in server.log] == []


def serve_as_one(edges, admins):
    assert (
        len({eventually(lambda a=admin: a.output).split("token=")[1][:32] for admin in admins}) == 1
    )
    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(lambda number: admins[number % 2].create(), range(40)))
        twins = threads.map(lambda admin: admin.api.post("/links", json={"url": E}), admins * 4)
        assert len({answer.json()["code"] for answer in twins}) == 1
    assert len({link["code"] for link in made}) == 40
    admins[0].create(f"{E}/old", code="a")
    assert [edge.visit("/a").location for edge in edges] == [f"{E}/old"] * 2
    admins[1].api.patch("/links/a", json={"url": f"{E}/new"}).raise_for_status()
    eventually(lambda: all(edge.visit("/a", "HEAD").location == f"{E}/new" for edge in edges))
    eventually(lambda: all(clicks(admin, "a") == [2, 2] for admin in admins))
    logged = {"code": made[0]["code"], "time": made[0]["created_at"], "id": "line 1"}
    assert admins[0].api.post("/clicks", json={"clicks": [logged]}).json()["added"] == 1
    eventually(lambda: clicks(admins[1], logged["code"]) == [1, 1])


def get_over_an_outage(edges, admins, lost):
    admins[0].create(code="cold")
    for server in lost:
        server.kill()
    for edge in edges:
        assert {edge.visit("/a").location for _ in range(10)} == {f"{E}/new"}
        assert [edge.visit(path).status for path in ("/cold", "/unknown", "/-/ready")] == [
            503,
            503,
            200,
        ]
    refusal = admins[0].api.post("/links", json={"url": f"{E}/later"})
    assert (refusal.status_code, "retry-after" in refusal.headers) == (503, True)
    for server in lost:
        server.start()
    eventually(lambda: all(clicks(admin, "a") == [22, 22] for admin in admins))
    code = admins[0].create()["code"]
    assert [edge.visit(path).status for edge in edges for path in ("/cold", f"/{code}")] == [
        302
    ] * 4


def serve_from_redis_alone(edge, admin, postgres, cache):
    admin.create(f"{E}/warm", code="warm")
    eventually(lambda: cache.ask("KEYS", "*:warm"))
    assert edge.visit("/unknown").status == 404  # so its filter has the new code
    postgres.kill()
    eventually(lambda: edge.visit("/warm", "HEAD").location == f"{E}/warm")
    postgres.start()


def test_every_role_finds_a_promoted_standby(tmp_path):
    with engines.postgresql() as primary, engines.postgresql(primary) as standby:
        url = primary.new_url().replace(
            f"{primary.port}/", f"{primary.port},127.0.0.1:{standby.port}/"
        )
        primary.run("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.run("SELECT pg_reload_conf()")
        eventually(
            lambda: primary.run("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'")
        )
        with Server(tmp_path, database_url=url) as server:
            server.create(f"{E}/old", code="a")
            assert server.visit("/a").status == 302
            last = server.create()
            primary.kill()
            standby.run("SELECT pg_promote()")
            eventually(lambda: server.api.patch("/links/a", json={"url": f"{E}/new"}).is_success)
            eventually(lambda: server.visit("/a", "HEAD").location == f"{E}/new")
            assert server.visit(f"/{last['code']}").location == last["url"]
            eventually(lambda: clicks(server, last["code"]) == [1, 1])
            (other := tmp_path / "other").mkdir()
            second = run("admin", cwd=other, database_url=url, admin_port=0)
            assert (second.returncode, "CLICKHOUSE_URL" in second.stderr) == (1, True)
            assert "HOPLINE_URL" in run("stats", cwd=other, database_url=url).stderr


@pytest.mark.xdist_group("brokers")
def test_kafka_carries_clicks_to_an_admin_that_is_also_the_worker(tmp_path, mariadb, kafka_server):
    settings = {"database_url": mariadb.new_url(), "kafka_servers": kafka_server.bootstrap}
    kafka_server.flush()
    with roles(tmp_path, ["edge", "admin"], **settings) as (edge, admin):
        admin.create(code="a")
        assert edge.visit("/a").status == 302
        eventually(lambda: clicks(admin, "a") == [1, 1])
        examined = run("doctor", "--json", cwd=admin.data.parent, compiled=False, **settings)
    findings = json.loads(examined.stdout)
    assert [each["verdict"] for each in findings] == ["ok", "ok", "warning", *["ok"] * 4]
    assert "innodb_flush_log_at_trx_commit" in findings[2]["text"]


def test_a_worker_alone_is_refused_a_duckdb_file(tmp_path):
    refusal = run("worker", cwd=tmp_path)
    assert (refusal.returncode, "CLICKHOUSE_URL" in refusal.stderr) == (1, True)


def test_doctor_names_each_setting_to_fix_and_no_password(tmp_path):
    nobody = f"app:s3cret@127.0.0.1:{free_port()}"
    settings = {"database_url": f"postgresql://{nobody}/app", "redis_url": f"redis://{nobody}"}
    settings["clickhouse_url"] = f"http://{nobody}/app"
    examined = run("doctor", cwd=tmp_path, compiled=False, **settings)
    verdicts = [line.split()[0] for line in examined.stdout.splitlines()]
    assert (examined.returncode, verdicts) == (1, ["failed"] * 4 + ["ok"])
    assert all(name.upper() in examined.stdout for name in settings)
    started = run("edge", cwd=tmp_path, port=0, workers=1, **settings)
    assert (started.returncode, "cannot open postgresql://127.0.0.1" in started.stderr) == (1, True)
    assert "s3cret" not in examined.stdout + examined.stderr + started.stderr


def test_links_redirect_without_clickhouse_and_get_503_while_an_edge_cannot_start(tmp_path):
    with engines.postgresql() as postgres:
        nobody = f"http://127.0.0.1:{free_port()}"
        with Server(tmp_path, database_url=postgres.new_url(), clickhouse_url=nobody) as server:
            server.create(code="a")
            assert server.visit("/a").status == 302
            postgres.kill()
            server.children("edge")[0].kill()
            eventually(lambda: server.events("child cannot start"))
            assert server.visit("/a").status == 503
            postgres.start()
            eventually(lambda: server.visit("/a").status == 302)
