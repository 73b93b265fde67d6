"""`rarefed sites …` and `rarefed tokens …`"""

from typing import Annotated

import typer

from rarefed.commands import output
from rarefed.commands.options import Json, Token, Url, aggregator, group

sites = group("Invite, list and revoke sites.")
tokens = group("Create, list and revoke API tokens.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@sites.command()
def invite(
    name: Name,
    valid_hours: Annotated[float, typer.Option(help="How long it can be used for.")] = 72,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a single-use invitation for a site."""
    invited = aggregator(url, token).invite(name, valid_hours)
    if invited.replaces:
        output.say(f"The earlier invitation for {name} no longer works.")
    print(invited.model_dump_json() if as_json else invited.invitation)


@sites.command("list")
def list_sites(as_json: Json = False, url: Url = None, token: Token = None) -> None:
    """List the sites and their state."""
    output.listing(
        aggregator(url, token).sites(),
        as_json,
        site=lambda site: site.name,
        state=lambda site: site.state,
        expires=lambda site: site.expires_at,
    )


@sites.command()
def revoke(name: Name, url: Url = None, token: Token = None) -> None:
    """Revoke a site's identity or invitation, and cut its connection."""
    aggregator(url, token).revoke(name)
    output.say(f"Revoked {name}.")


@tokens.command()
def create(
    name: Name,
    role: Annotated[str, typer.Option(help="viewer, operator or admin.")],
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a new API token. It cannot be shown again."""
    made = aggregator(url, token).create_token(name, role)
    print(made.model_dump_json() if as_json else made.token)


@tokens.command("list")
def list_tokens(as_json: Json = False, url: Url = None, token: Token = None) -> None:
    """List the tokens' names and roles."""
    output.listing(
        aggregator(url, token).tokens(),
        as_json,
        name=lambda one: one.name,
        role=lambda one: one.role,
        created=lambda one: one.created_at,
    )


@tokens.command("revoke")
def revoke_token(name: Name, url: Url = None, token: Token = None) -> None:
    """Revoke an API token."""
    aggregator(url, token).revoke_token(name)
    output.say(f"Revoked the token {name}.")
