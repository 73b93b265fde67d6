"""What the routes depend on: the leading aggregator's parts, and the caller's role."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from rarefed_aggregator.access.sites import Sites
from rarefed_aggregator.access.tokens import Tokens
from rarefed_aggregator.coordinator import Coordinator
from rarefed_aggregator.monitoring import Monitoring
from rarefed_aggregator.standby import Standby
from rarefed_shared import views
from rarefed_shared.errors import UnavailableError
from rarefed_shared.service.http import BearerToken


@dataclass(frozen=True)
class Leading:
    coordinator: Coordinator
    sites: Sites
    tokens: Tokens
    addresses: tuple[str, ...]


class Service:
    """Holds the aggregator's working parts while it leads, and is empty while it stands by."""

    def __init__(self, standby: Standby) -> None:
        self.standby = standby
        self.monitoring = Monitoring()
        self.url = ""
        self.leading: Leading | None = None
        self.why_not = "The aggregator is starting."
        self.leads = asyncio.Event()

    def lead(self, leading: Leading) -> None:
        self.leading = leading
        self.leads.set()

    def stand_down(self) -> None:
        leading, self.leading, self.why_not = self.leading, None, "The aggregator is stopping."
        self.leads.clear()
        for driver in leading.coordinator.drivers.values() if leading else ():
            driver.announce()  # so that event streams end


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def leading(service: TheService) -> Leading:
    if service.leading is None:
        raise UnavailableError(service.why_not)
    return service.leading


Parts = Annotated[Leading, Depends(leading)]


def _holder_of(role: views.Role) -> Callable[[str, Leading], Awaitable[views.Token]]:
    async def holder(token: BearerToken, parts: Parts) -> views.Token:
        return await asyncio.to_thread(parts.tokens.authorize, token, role)

    return holder


Viewer = Annotated[views.Token, Depends(_holder_of("viewer"))]
Operator = Annotated[views.Token, Depends(_holder_of("operator"))]
Admin = Annotated[views.Token, Depends(_holder_of("admin"))]
