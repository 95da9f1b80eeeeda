"""Builds the services for links and domains."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from hopline.accounts.store import open_account_store
from hopline.auth.passwords import Passwords
from hopline.core.clock import Clock
from hopline.domains.service import DomainService
from hopline.domains.store import DomainStore
from hopline.links.codegen.strategies import CodeGenerator, CodeSetup
from hopline.links.models import UrlScanner
from hopline.links.service.click_limits import ClickLimitStarter
from hopline.links.service.create import CreationQuota, LinkCreateService
from hopline.links.service.edit import LinkEditService
from hopline.links.service.insert import LinkInserter
from hopline.links.service.read import LinkReadService
from hopline.links.service.totals import CurrentTotals
from hopline.links.store.links import LinkStore
from hopline.links.takeovers import LostCodes, OverlapFinder, TakeoverCheck
from hopline.links.validation import LinkPolicy, LinkValidator, LoopFinder
from hopline.settings import Settings
from hopline.shares.service.tags import TagShares
from hopline.shlink.service.links import ExistingLinkFinder, ShlinkListService
from hopline.shlink.store import ShlinkQueries
from hopline.storage.database import Database
from hopline.storage.installation import Counters, Secrets
from hopline.storage.repository import Markers
from hopline.tags.service import TagService
from hopline.tags.store import TagStore
from hopline.teams.directory import Directory
from hopline.transfers.service.exporting import LinkExporter
from hopline.transfers.service.importing import LinkImporter, UploadManager
from hopline.transfers.store import ExistingLinks, open_dry_run_store
from hopline.transfers.validation import ImportRules
from hopline.wiring.resources import code_rules, fixed_alphabet, startup_errors


@dataclass(frozen=True)
class LinkServices:
    """The services that create, read, edit, import and export links, and manage domains."""

    creator: LinkCreateService
    reader: LinkReadService
    editor: LinkEditService
    domains: DomainService
    policy: LinkPolicy
    quota: CreationQuota
    browser: ShlinkListService
    finder: ExistingLinkFinder
    tags: TagService
    importer: LinkImporter
    exporter: LinkExporter


@contextmanager
def link_services(
    settings: Settings,
    database: Database,
    scanner: UrlScanner,
    clock: Clock,
    limit_starter: ClickLimitStarter | None = None,
    totals: CurrentTotals | None = None,
) -> Iterator[LinkServices]:
    """Build the link services. Leaving the block closes their code generator.

    Without `totals`, links have their totals of clicks as the links database stores them.
    """
    totals = totals or CurrentTotals(None)
    with startup_errors("the links database"):
        alphabet = fixed_alphabet(settings, database)
        [key] = Secrets(database).secrets(["codes"])
        domains = DomainService(
            DomainStore(database), settings.public_url, clock, settings.former_hosts
        )
    store, codes = LinkStore(database), code_rules(settings, alphabet)
    policy = LinkPolicy(
        codes,
        settings.redirect_status,
        settings.default_lifetime,
        settings.max_lifetime,
        settings.target_schemes,
        knows_countries=bool(settings.geoip_file or settings.country_header),
    )
    validator = LinkValidator(policy, scanner, LoopFinder(store, codes), Passwords())
    quota = CreationQuota(settings.create_rate, settings.anonymous_rate, clock)
    reader = LinkReadService(store, domains, codes, scanner, totals, clock)
    setup = CodeSetup(alphabet, settings.code_length, key, Counters(database), clock)
    lost_codes = LostCodes(store, codes, settings.code_strategy, setup)
    takeovers = TakeoverCheck(OverlapFinder(store, codes), lost_codes)
    editor = LinkEditService(
        store, reader, domains, validator, takeovers, quota, clock, limit_starter
    )
    browser = ShlinkListService(ShlinkQueries(database), reader)
    finder = ExistingLinkFinder(store, reader, domains, validator)
    shares = TagShares(open_account_store(database), reader, clock)
    tags = TagService(TagStore(database), reader, editor, Markers(database), shares.follow, clock)
    with closing(CodeGenerator(settings.code_strategy, setup)) as generator:
        inserter = LinkInserter(store, generator, codes, clock)
        creator = LinkCreateService(
            inserter, domains, codes, takeovers, validator, quota, totals, clock
        )
        uploads = UploadManager(settings.data, settings.import_size)
        existing, directory = ExistingLinks(database), Directory(open_account_store(database))
        rules, exporter = (
            ImportRules(codes, policy, quota),
            LinkExporter(reader, domains, directory),
        )
        importer = LinkImporter(
            uploads, creator, domains, directory, rules, existing, open_dry_run_store, totals, clock
        )
        yield LinkServices(
            creator,
            reader,
            editor,
            domains,
            policy,
            quota,
            browser,
            finder,
            tags,
            importer,
            exporter,
        )
