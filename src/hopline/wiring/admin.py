"""The process that holds the admin application and the worker."""

import gc
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass

from fastapi import FastAPI

from hopline.accounts.service import Authenticator
from hopline.admin.app import create_app
from hopline.admin.server import serving
from hopline.admin.services import Services
from hopline.caching.sql import SqlChangeFeed
from hopline.clicks.duckdb import DuckDbClickStore
from hopline.clicks.enrichment import Enricher
from hopline.clicks.ingestion import Ingestion
from hopline.clicks.service import StatsService
from hopline.clicks.spool import SqliteSpool
from hopline.clock import Clock
from hopline.links.sql.links import SqlLinkStore
from hopline.settings import Settings
from hopline.storage.folder import DataFolder
from hopline.storage.secrets import SqlSecrets
from hopline.wiring.links import link_services
from hopline.wiring.stores import needed_to_start, open_database
from hopline.worker.jobs import Archiving, ClickJobs, Housekeeping
from hopline.worker.schedule import repeating, run_once


@dataclass(frozen=True)
class Admin:
    app: FastAPI
    click_jobs: ClickJobs
    archiving: Archiving
    housekeeping: Housekeeping
    folder: DataFolder
    spool: SqliteSpool
    clicks: DuckDbClickStore

    def open_click_stores(self) -> None:
        with needed_to_start(self.folder.spool):
            self.spool.open()
        with needed_to_start(self.folder.clicks):
            self.clicks.open()


@asynccontextmanager
async def running(settings: Settings, listener: socket.socket) -> AsyncIterator[None]:
    with open_admin(settings) as admin:
        admin.open_click_stores()
        gc.collect()
        gc.freeze()
        jobs, chores = admin.click_jobs, admin.housekeeping
        upkeep = (chores.prune_feed, chores.forget_secrets, admin.archiving.archive_links)
        with repeating(jobs.store_clicks, *upkeep):
            async with serving(
                admin.app, listener, settings.request_timeout, settings.idle_timeout
            ):
                yield
        run_once(jobs.finish)


@contextmanager
def open_admin(settings: Settings, clock: Clock = time.time) -> Iterator[Admin]:
    """Starts nothing, and leaves the click store closed until it is used."""
    folder = DataFolder(settings.data)
    with ExitStack() as stack:
        database = stack.enter_context(open_database(folder))
        spool = stack.enter_context(closing(SqliteSpool(folder.spool, settings.spool_size)))
        clicks = stack.enter_context(closing(DuckDbClickStore(folder.clicks, clock)))
        secrets = SqlSecrets(database)
        links, domains = stack.enter_context(link_services(settings, database, clock))
        admin_key = settings.admin_key.get_secret_value() if settings.admin_key else ""
        authenticator = Authenticator([folder.read_token(), admin_key])
        services = Services(authenticator, links, domains, StatsService(clicks, links), clock)
        ingestion = Ingestion(spool, Enricher(secrets, clock), clicks)
        yield Admin(
            app=create_app(services, settings.request_timeout),
            folder=folder,
            spool=spool,
            clicks=clicks,
            click_jobs=ClickJobs(ingestion, clicks, SqlLinkStore(database), clock),
            archiving=Archiving(SqlLinkStore(database), settings.archive_after, clock),
            housekeeping=Housekeeping(SqlChangeFeed(database), secrets, clock),
        )
