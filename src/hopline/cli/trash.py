"""The commands that move links to the trash, bring them back, and erase them."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from hopline.cli.options import Data, Domain, LinkName
from hopline.cli.output import Record, given, print_table, warn
from hopline.core.errors import HoplineError, NotFoundError, UnauthorizedError
from hopline.core.logs import printable

if TYPE_CHECKING:
    from hopline.cli.client import Api

Answer = TypeVar("Answer")

Links = Annotated[list[str], typer.Argument(metavar="LINK", help="Codes or short URLs.")]
LinkId = Annotated[
    int | None,
    typer.Option(
        "--id",
        min=1,
        metavar="ID",
        help="Which link, if several have had the code. `list --deleted` shows the ids.",
    ),
]


def delete(
    links: Links,
    domain: Domain = None,
    erase: Annotated[
        bool,
        typer.Option("--erase", help="Also remove their targets, clicks and history, for good."),
    ] = False,
    link_id: LinkId = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    data: Data = None,
) -> None:
    """Move links to the trash, or erase them.

    It shows them and asks first if standard input is a terminal. `hopline undelete` brings them
    back, by default for 30 days. `--erase` also takes links that are in the trash. It cannot be
    undone, so a script must add `--yes`.

    Examples:
      hopline delete launch
      hopline delete --yes old-menu https://go.example.com/old-map
      hopline delete --erase offer-for-a-customer
    """
    from hopline.cli.client import connect

    names = _parse(links, domain, link_id)
    if link_id and not erase:
        raise typer.BadParameter("--id goes only with --erase")
    if erase and not (yes or sys.stdin.isatty()):
        raise typer.BadParameter("--erase cannot be undone, so without a terminal it needs --yes")
    with connect(data) as api:
        # All are looked up first, so that a link which is named in two ways is deleted once.
        found = _try_each(names, lambda name: _in_use(api, name, link_id, is_needed=not erase))
        distinct = {link["id"] if link else name: name for name, link in found.items()}.values()
        chosen = {name: found[name] for name in distinct}
        if chosen and not yes and sys.stdin.isatty():
            _confirm(chosen, erase)
            _refuse_replaced(api, chosen, link_id)

        def send(name: LinkName) -> None:
            which = link["id"] if (link := chosen[name]) else str(link_id or "")
            name.call(api, "DELETE", query={"erase": "true", "id": which} if erase else {})

        deleted = _try_each({name: names[name] for name in chosen}, send)
    if len(found) < len(names) or len(deleted) < len(chosen):
        raise typer.Exit(1)


def undelete(
    links: Links, domain: Domain = None, link_id: LinkId = None, data: Data = None
) -> None:
    """Restore links from the trash, with their clicks, and print their short URLs.

    Examples:
      hopline list --deleted
      hopline undelete launch
    """
    from hopline.cli.client import connect

    names = _parse(links, domain, link_id)
    query = given([("id", link_id and str(link_id))])
    with connect(data) as api:

        def restore(name: LinkName) -> None:
            link = name.call(api, "POST", suffix="/restore", query=query)
            typer.echo(printable(link["short_url"]))

        restored = _try_each(names, restore)
    if len(restored) < len(names):
        raise typer.Exit(1)


def _parse(texts: list[str], domain: str | None, link_id: int | None) -> dict[LinkName, str]:
    """Return each link's name, with the text that the user typed for it."""
    if link_id and len(texts) > 1:
        raise typer.BadParameter("--id cannot go with several links")
    return {LinkName.parse(text, domain): text for text in texts}


def _in_use(api: "Api", name: LinkName, link_id: int | None, is_needed: bool) -> Record | None:
    """Return the named link, or None if it is not in use and not `is_needed`."""
    try:
        link: Record = name.call(api, "GET")
    except HoplineError as error:
        if is_needed or error.code != NotFoundError.code:
            raise
        return None
    return link if link_id in (None, int(link["id"])) else None


def _refuse_replaced(
    api: "Api", shown: Mapping[LinkName, Record | None], link_id: int | None
) -> None:
    """Stop if a code has passed to another link while the prompt waited for its answer."""
    for name, link in shown.items():
        present = _in_use(api, name, link_id, is_needed=link is not None)
        if present and (link is None or present["id"] != link["id"]):
            raise HoplineError(f"{name.text} is now another link; nothing was deleted")


def _try_each(
    names: Mapping[LinkName, str], request: Callable[[LinkName], Answer]
) -> dict[LinkName, Answer]:
    """Send a request for each link, warn of those that fail, and return the others' answers."""
    answers = {}
    for name, text in names.items():
        try:
            answers[name] = request(name)
        except HoplineError as error:
            if error.code == UnauthorizedError.code:
                raise
            warn(f"{text}: {error.detail}")
    return answers


def _confirm(links: Mapping[LinkName, Record | None], erase: bool) -> None:
    print_table([[link for link in links.values() if link]], err=True)
    for name in (name for name, link in links.items() if link is None):
        typer.echo(f"{printable(name.text)} (deleted, or unknown)", err=True)
    which = "this link" if len(links) == 1 else f"these {len(links):,} links"
    if erase:
        question = f"Erase {which}, with all clicks and history? This cannot be undone."
    else:
        question = f"Move {which} to the trash? Printed copies will stop working."
    if not typer.confirm(question, err=True):
        raise HoplineError("nothing was erased" if erase else "nothing was deleted")
