"""The aggregator's HTTP application."""

import asyncio

from fastapi import FastAPI, Response
from prometheus_client import CollectorRegistry

from rarefed_aggregator.api import downloads, members, runs, studies
from rarefed_aggregator.api.context import Service, leading
from rarefed_shared import documents
from rarefed_shared.service import http
from rarefed_shared.service.pages import add_pages

_DESCRIPTION = """Starts federated runs and reports on them.

Send a token as `Authorization: Bearer TOKEN`. Every role can read; a route says when it needs
more. Errors are RFC 9457 problems. A list that has more pages sends a `Link` header."""


def create_app(service: Service) -> FastAPI:
    app = http.create_app(
        "Rarefed aggregator",
        _DESCRIPTION,
        documents.MAX_BYTES,
        lambda: None if service.leading or service.standby.is_ready else service.why_not,
    )
    app.state.service = service
    app.add_middleware(service.standby.middleware)
    for router in (runs.router, downloads.router, studies.router, members.router):
        app.include_router(router, prefix="/v1", responses=http.PROBLEMS)
    add_pages(app, "rarefed_aggregator.pages")

    @app.get("/metrics", tags=["probes"], response_class=Response, responses=http.PROBLEMS)
    async def metrics(token: http.BearerToken) -> Response:
        """Prometheus metrics. A standby has none."""
        if service.standby.is_ready:
            return http.metrics_response(CollectorRegistry())
        parts = await leading(service)
        await asyncio.to_thread(parts.tokens.authorize, token, "viewer")
        expiry = service.monitoring.certificate_expiry
        expiry.clear()
        for row in await asyncio.to_thread(parts.sites.rows):
            if row.status == "enrolled":
                expiry.labels(row.name).set(row.expires_at.timestamp())
        return http.metrics_response(service.monitoring.registry)

    return app
