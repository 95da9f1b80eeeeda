"""Builds and starts the admin process, which serves the console and the APIs.

It also runs the worker, unless `hopline admin` runs by itself with ClickHouse.
"""

import gc
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

from fastapi import FastAPI

from hopline.accounts.authentication import Authenticator
from hopline.accounts.mail import Mailer
from hopline.accounts.service.invitations import InvitationService
from hopline.accounts.service.keys import KeyService
from hopline.accounts.service.recovery import RecoveryService
from hopline.accounts.service.roles import RoleService
from hopline.accounts.service.sessions import SessionService
from hopline.accounts.service.single_sign_on import SingleSignOnService
from hopline.accounts.service.two_factor import TwoFactorService
from hopline.accounts.service.users import UserService
from hopline.admin.app import create_app
from hopline.admin.middleware import LoadShedMiddleware
from hopline.admin.server import serving
from hopline.audit.service import AuditService
from hopline.audit.store import open_audit_store
from hopline.auth.passwords import Passwords
from hopline.backups.service import BackupService
from hopline.clicks.service.importing import ClickImporter
from hopline.clicks.service.listing import ClickLister
from hopline.clicks.service.stats import StatsService
from hopline.core.clock import Clock
from hopline.core.ip import TrustedProxies
from hopline.domains.asset_service import DomainAssetService
from hopline.domains.store import DomainStore
from hopline.hot.service import HotService
from hopline.links.service.click_limits import ClickLimitStarter
from hopline.links.service.create import CreationQuota
from hopline.links.service.ownership import HandOverService
from hopline.links.service.read import ShortUrls
from hopline.links.service.trash import TrashService
from hopline.links.store.click_limits import ClickLimitStore
from hopline.links.store.totals import ArrivalStore
from hopline.metrics import models as metrics_models
from hopline.metrics.api import AdminMeter
from hopline.metrics.models import Readings, Source
from hopline.metrics.service import MetricsService
from hopline.ratelimit.limiter import Limiter
from hopline.ratelimit.shedding import Shedder
from hopline.safety.service.blocks import BlockService
from hopline.safety.service.reports import ReportService
from hopline.safety.service.screening import TargetScanner
from hopline.settings import Settings
from hopline.shares.service.reports import SharedReportService
from hopline.shares.service.shares import ShareService
from hopline.shlink.service.visits import ShlinkVisitTotals
from hopline.storage.data_folder import DataFolder
from hopline.storage.repository import Markers
from hopline.teams.directory import Directory
from hopline.teams.service.members import MemberService
from hopline.teams.service.teams import TeamService
from hopline.web.deps import Services
from hopline.wiring.backends import Backends, hot_rules, open_backends
from hopline.wiring.backups import build_snapshots
from hopline.wiring.campaigns import campaign_services
from hopline.wiring.child import SUPERVISOR_ID, ChildConfig
from hopline.wiring.clicks import build_current_totals, build_selector
from hopline.wiring.conversions import conversion_service
from hopline.wiring.links import LinkServices, link_services
from hopline.wiring.metrics import open_metrics, read_proxies, reporting
from hopline.wiring.resources import (
    code_rules,
    fixed_alphabet,
    open_limiter,
    startup_errors,
)
from hopline.wiring.signing_in import identity_provider, sign_in_rules
from hopline.wiring.webhooks import build_webhook_service
from hopline.wiring.worker import Worker, build_worker
from hopline.yourls.service import YourlsAuthenticator

# These statuses are reported from the start, so that their first answer shows as a rise.
_STATUSES = dict.fromkeys(("200", "401", "403", "429", "500", "503"), 0)


@dataclass(frozen=True)
class Admin:
    """The admin application, its services, and the worker that may run beside it."""

    app: FastAPI
    services: Services
    worker: Worker
    shedding: LoadShedMiddleware  # The outermost layer around `app`, which is what is served.
    collectors: list[Source]


@asynccontextmanager
async def running(config: ChildConfig) -> AsyncIterator[None]:
    """Serve the admin port during the block."""
    settings = config.settings
    # Only one process can open a DuckDB file, so the one that answers reports also stores clicks.
    is_also_worker = not (config.is_alone and settings.clickhouse_url)
    with (
        open_admin(settings, time.time, config.supervisor_id) as admin,
        admin.worker.working() if is_also_worker else nullcontext(),
    ):
        with startup_errors("the links database"):
            is_set_up = admin.services.users.has_administrator()
        DataFolder(settings.data).write_setup_token("" if is_set_up else admin.services.setup_token)
        # The garbage collector never again walks the objects that exist now.
        gc.collect()
        gc.freeze()
        timeouts = settings.request_timeout, settings.idle_timeout
        collectors = admin.collectors + (admin.worker.collectors if is_also_worker else [])
        async with (
            reporting(config, "admin", collectors),
            serving(admin.shedding, config.listener(), *timeouts),
        ):
            yield


@contextmanager
def open_admin(
    settings: Settings,
    clock: Clock = time.time,
    supervisor_id: str = SUPERVISOR_ID,
    is_command: bool = False,
) -> Iterator[Admin]:
    """Build the admin application without starting it. The click store opens when first used.

    `is_command` says that it serves one command, while no server has the data folder.
    """
    with (
        open_backends(settings, clock) as backends,
        open_limiter(settings, backends.database, clock) as limiter,
        open_metrics(settings, supervisor_id, clock) as metrics,
    ):
        refuses_unknown = settings.google_outage == "refuse"
        with startup_errors("the links database"):
            scanner = TargetScanner(backends.safety, backends.lookup, refuses_unknown, clock)
        totals = build_current_totals(
            settings, backends.clicks.storage, backends.database, is_command
        )
        settled_total = backends.clicks.backlog.settled_total
        limit_starter = ClickLimitStarter(
            backends.links, ClickLimitStore(backends.database), totals, settled_total, clock
        )
        with link_services(
            settings, backends.database, scanner, clock, limit_starter, totals
        ) as links:
            services = _services(settings, backends, links, limiter, metrics, clock)
            proxies = TrustedProxies(settings.trusted_proxies)
            app = create_app(
                services,
                proxies,
                settings.request_timeout,
                settings.anonymous,
                settings.console_url,
            )
            shedding = LoadShedMiddleware(
                app,
                services.domains.registry.base_path,
                console_path=urlsplit(settings.console_url).path,
            )
            collectors: list[Source] = [
                partial(_read_metrics, app.state.meter, shedding.shedder, limiter, links.quota),
                partial(read_proxies, proxies),
            ]
            yield Admin(
                app, services, build_worker(settings, backends, clock), shedding, collectors
            )


def _services(
    settings: Settings,
    backends: Backends,
    links: LinkServices,
    limiter: Limiter,
    metrics: MetricsService,
    clock: Clock,
) -> Services:
    folder, accounts, secrets = DataFolder(settings.data), backends.accounts, backends.secrets
    clicks, enricher = backends.clicks.storage, backends.clicks.import_enricher
    selector = build_selector(clicks, backends.database, links.reader, clock)
    totals = None if clicks.is_shared else backends.links
    admin_key = settings.admin_key.get_secret_value() if settings.admin_key else ""
    has_locations = bool(settings.geoip_file or settings.country_header)
    # The set-up secret is in the database, so that all admin processes accept the same token.
    with startup_errors("the links database"):
        [setup_secret] = secrets.secrets(["set-up"])
        codes = code_rules(settings, fixed_alphabet(settings, backends.database))
    short_urls = ShortUrls(links.reader, links.domains, codes)
    sender = TrustedProxies(settings.trusted_proxies).sender
    rules, mailer = sign_in_rules(settings), Mailer(settings.smtp_url, settings.mail_from)
    # Sign-ins have a hashing thread of their own, so that a flood of them delays no new password.
    new_passwords = Passwords()
    stats = StatsService(
        clicks.reader, backends.clicks.live, selector, links.reader, has_locations, clock
    )
    campaigns = campaign_services(settings, backends.database, links, stats, clock)
    authenticator = Authenticator(
        accounts, [folder.read_token(), admin_key], clock, rules.requires_two_factor
    )
    click_importer = ClickImporter(
        clicks.store,
        clicks.reader,
        ArrivalStore(backends.database),
        enricher,
        secrets,
        links.reader,
        short_urls,
        totals,
        sender,
        clock,
    )
    return Services(
        authenticator=authenticator,
        yourls_authenticator=YourlsAuthenticator(authenticator, limiter, clock),
        sessions=SessionService(accounts, Passwords(), limiter, rules, clock),
        single_sign_on=SingleSignOnService(
            accounts,
            identity_provider(settings),
            settings.oidc_email_domains,
            limiter,
            rules,
            clock,
        ),
        two_factor=TwoFactorService(accounts, clock),
        recovery=RecoveryService(accounts, new_passwords, mailer, limiter, rules, clock),
        invitations=InvitationService(accounts, new_passwords, mailer, limiter, rules, clock),
        users=UserService(accounts, new_passwords, clock),
        roles=RoleService(accounts, clock),
        keys=KeyService(accounts, clock),
        teams=TeamService(accounts, clock),
        members=MemberService(accounts, clock),
        directory=Directory(accounts),
        audit=AuditService(open_audit_store(backends.database)),
        link_creator=links.creator,
        link_reader=links.reader,
        link_editor=links.editor,
        link_policy=links.policy,
        trash=TrashService(backends.links, links.reader, settings.trash_retention, clock),
        hand_overs=HandOverService(backends.links, clock, [campaigns.hand_over]),
        shlink_lists=links.browser,
        existing_links=links.finder,
        tags=links.tags,
        link_importer=replace(links.importer, clicks=click_importer),
        link_exporter=links.exporter,
        campaigns=campaigns.manager,
        campaign_creator=campaigns.creator,
        campaign_drafter=campaigns.drafter,
        sheets=campaigns.sheets,
        hot=HotService(backends.hot, links.reader, hot_rules(settings), clock),
        domains=links.domains,
        domain_assets=DomainAssetService(DomainStore(backends.database), links.domains, clock),
        blocks=BlockService(backends.safety, clock, settings.target_schemes),
        reports=ReportService(backends.safety, backends.links, links.editor, clock),
        stats=stats,
        shares=ShareService(accounts, links.reader, rules, clock),
        shared_reports=SharedReportService(accounts, stats, links.domains, limiter, clock),
        click_lister=ClickLister(clicks.reader, selector, links.reader),
        visits=ShlinkVisitTotals(clicks.reader, selector, links.reader, links.browser),
        click_importer=click_importer,
        conversions=conversion_service(backends, links, clock),
        webhooks=build_webhook_service(settings, backends, clock),
        backups=BackupService(build_snapshots(settings, backends.clicks, clock), accounts, clock),
        metrics=metrics,
        markers=Markers(backends.database),
        clock=clock,
        setup_token=setup_secret[:16].hex(),
        is_demo=folder.demo_marker.exists(),
    )


def _read_metrics(
    meter: AdminMeter, shedder: Shedder, limiter: Limiter, quota: CreationQuota
) -> Readings:
    return {
        metrics_models.ADMIN_ANSWERS: _STATUSES | meter.answers,
        metrics_models.ADMIN_LATENCY: meter.latency.read(),
        metrics_models.SHED: {"admin": shedder.shed},
        metrics_models.REFUSALS: {
            "sign-ins": limiter.refusals["sign-ins"],
            "creations": quota.refusals,
        },
    }
