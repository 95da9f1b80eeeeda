"""Creates and upgrades Hopline's tables on a ClickHouse server."""

from collections.abc import Mapping, Set
from typing import Any

from clickhouse_connect.driver import Client

from hopline.clicks.clickhouse.database import Connection
from hopline.clicks.clickhouse.tables import (
    CREATE_FORMAT_VIEW,
    DEFINITIONS,
    FORMAT,
    FORMAT_VIEW,
    INSTALLATION_VIEW,
    LATER_COLUMNS,
    OLDEST_FORMAT,
    SHARD_VIEW,
)
from hopline.core.errors import SetupError
from hopline.core.service_urls import ServiceUrl


class SingleServer(Connection):
    """A server with Hopline's tables. Connecting creates any table that is missing."""

    def __init__(
        self,
        url: ServiceUrl,
        installation: str = "",
        more_settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Check the URL, without connecting yet.

        The database is bound to the first `installation` that connects, and any other is refused.
        If `installation` is empty, that check is skipped.
        """
        super().__init__(url, more_settings)
        self._installation = installation
        self.made_tables: list[str] = []

    def _connect(self) -> Client:
        client = super()._connect()
        self._prepare(client)
        return client

    def _prepare(self, client: Client) -> None:
        present = {name for (name,) in client.query("SHOW TABLES").result_rows}
        if FORMAT_VIEW not in present:
            client.command(CREATE_FORMAT_VIEW)
        [(found,)] = client.query(f"SELECT format FROM {FORMAT_VIEW}").result_rows
        if not OLDEST_FORMAT <= found <= FORMAT:
            raise SetupError(f"{self.url} was written by another version of Hopline")
        if self._installation:
            self._bind(client, is_bound=INSTALLATION_VIEW in present)
        self._check_role(client, present)
        for table, definition in self._definitions().items():
            if table not in present:
                client.command(f"CREATE TABLE IF NOT EXISTS {table} {definition}")
                self.made_tables.append(table)
            elif table in LATER_COLUMNS:
                _add_columns(client, table)

    def _check_role(self, client: Client, present: Set[str]) -> None:
        if SHARD_VIEW in present:
            raise SetupError(
                f"ClickHouse at {self.url} is a shard of a cluster, and may lack some of the "
                "clicks; set CLICKHOUSE_CLUSTER"
            )

    def _definitions(self) -> Mapping[str, str]:
        return DEFINITIONS

    def _bind(self, client: Client, is_bound: bool) -> None:
        """Bind the database to this installation, or raise `SetupError` if it is another's.

        Clicks refer to links by id, and another links database has given those ids to other links.
        """
        if not is_bound:
            view = f"CREATE VIEW IF NOT EXISTS {INSTALLATION_VIEW} AS SELECT %(id)s AS id"
            client.command(view, {"id": self._installation})
        [(known,)] = client.query(f"SELECT id FROM {INSTALLATION_VIEW}").result_rows
        if known != self._installation:
            raise SetupError(
                f"ClickHouse at {self.url} holds the clicks of another links database; "
                "check DATABASE_URL, or name an empty database in CLICKHOUSE_URL"
            )


def _add_columns(client: Client, table: str) -> None:
    present = {name for name, *_ in client.query(f"DESCRIBE TABLE {table}").result_rows}
    additions = [
        f"ADD COLUMN IF NOT EXISTS {name} {kind}"
        for name, kind in LATER_COLUMNS[table].items()
        if name not in present
    ]
    if additions:
        client.command(f"ALTER TABLE {table} {', '.join(additions)}")
