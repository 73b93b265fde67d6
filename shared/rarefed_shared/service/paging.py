"""Paged lists: a JSON array, and an RFC 8288 `Link` header when there is more."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request, Response


@dataclass(frozen=True)
class _Page:
    request: Request
    response: Response
    cursor: int
    limit: int

    @property
    def to_fetch(self) -> int:
        """One more than the page holds, which shows whether another follows."""
        return self.limit + 1

    def of[T](self, fetched: Sequence[T], key: Callable[[T], int]) -> Sequence[T]:
        if len(fetched) > self.limit:
            url = self.request.url.include_query_params(cursor=key(fetched[self.limit - 1]))
            self.response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'
        return fetched[: self.limit]


async def _page(
    request: Request,
    response: Response,
    cursor: Annotated[int, Query(ge=0, lt=2**31, description="From the `Link` header.")] = 0,
    limit: Annotated[int, Query(ge=1, le=1000, description="Items on a page.")] = 200,
) -> _Page:
    return _Page(request, response, cursor, limit)


Page = Annotated[_Page, Depends(_page)]
