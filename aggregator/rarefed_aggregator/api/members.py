"""Routes for who belongs: sites, API tokens, and the audit log."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Path

from rarefed_aggregator.api.context import Admin, Parts, Viewer
from rarefed_shared import views
from rarefed_shared.service.paging import Page
from rarefed_shared.wire import keys

router = APIRouter()

Name = Annotated[str, Path(max_length=200, pattern=r"^[^\x00-\x1f]+$")]


@router.get("/sites", tags=["sites"])
async def list_sites(parts: Parts, _: Viewer, page: Page) -> list[views.Site]:
    """Sites, in the order of their first invitation."""
    rows = [row for row in await asyncio.to_thread(parts.sites.rows) if row.number > page.cursor]
    sites = []
    for row in page.of(rows, lambda row: row.number):
        if row.name in parts.coordinator.links:
            state = "online"
        elif row.status != "revoked" and row.expires_at < datetime.now(UTC):
            state = "expired"
        else:
            state = "offline" if row.status == "enrolled" else row.status
        sites.append(views.Site.model_validate(row._asdict() | {"state": state}))
    return sites


@router.post("/sites", status_code=201, tags=["sites"])
async def invite_site(request: views.InviteRequest, parts: Parts, caller: Admin) -> views.Invited:
    """Makes a single-use invitation, and voids any earlier one for the site. Role: admin."""
    valid = timedelta(hours=request.valid_hours)
    invitation, replaces = await asyncio.to_thread(
        parts.sites.invite, request.name, valid, parts.addresses, caller.name
    )
    expiry = keys.load_certificate(invitation.certificate).not_valid_after_utc
    return views.Invited(
        name=request.name,
        state="invited",
        expires_at=expiry,
        invitation=invitation.token(),
        replaces=replaces,
    )


@router.delete("/sites/{name}", status_code=204, tags=["sites"])
async def revoke_site(name: Name, parts: Parts, caller: Admin) -> None:
    """Revokes a site's identity or invitation, and cuts its stream. Role: admin."""
    await parts.coordinator.revoke(name, caller.name)


@router.get("/tokens", tags=["access"])
def list_tokens(parts: Parts, _: Admin, page: Page) -> list[views.Token]:
    """API tokens, without their secrets. Role: admin."""
    rows = page.of(parts.tokens.rows(page.cursor, page.to_fetch), lambda row: row.number)
    return [views.Token.model_validate(row._asdict()) for row in rows]


@router.get("/whoami", tags=["access"])
async def whoami(caller: Viewer) -> views.Token:
    """The name and role of the caller's token."""
    return caller


@router.post("/tokens", status_code=201, tags=["access"])
def create_token(request: views.TokenRequest, parts: Parts, caller: Admin) -> views.NewToken:
    """Makes an API token. Role: admin."""
    return parts.tokens.create(request.name, request.role, caller.name)


@router.delete("/tokens/{name}", status_code=204, tags=["access"])
def revoke_token(name: Name, parts: Parts, caller: Admin) -> None:
    """Revokes an API token at once. Role: admin."""
    parts.tokens.revoke(name, caller.name)


@router.get("/audit", tags=["access"])
def read_audit(
    parts: Parts, _: Admin, page: Page, newest_first: bool = False
) -> list[views.AuditEntry]:
    """Who did what, by default oldest first. Role: admin."""
    rows = page.of(parts.tokens.audit(page.cursor, page.to_fetch, newest_first), lambda row: row.id)
    return [views.AuditEntry.model_validate(row._asdict()) for row in rows]
