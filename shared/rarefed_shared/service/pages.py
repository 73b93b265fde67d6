"""A service's web page and its API viewer: static files that call its REST API with the user's
token. Every address is relative, so a proxy may serve them under any path."""

import base64
import hashlib
import mimetypes
from html import escape
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

# A browser never tries a failed module again, so a page opened during a restart must reload.
_LOADER = """
const again = () => setTimeout(async () => {
  const answer = await fetch("healthz").catch(() => null);
  answer?.ok ? location.reload() : again();
}, 2000);
const links = [...document.querySelectorAll("link[rel=stylesheet]")];
const styled = () => links.every((link) => link.sheet.cssRules.length);
import("./static/app.js").then(() => styled() || again()).catch(again);
"""
_HASH = base64.b64encode(hashlib.sha256(_LOADER.encode()).digest()).decode()

# Inline styles are for the report, which the dashboard opens as a blob that inherits this policy.
_POLICY = (
    f"default-src 'self'; script-src 'self' 'sha256-{_HASH}'; style-src 'self' 'unsafe-inline'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)
_FRESH = {"Cache-Control": "no-cache"}  # or an upgrade could mix old modules with new

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title>
<link rel="icon" href="data:,">
"""
_PAGE = f"""<link rel="stylesheet" href="static/style.css">
<link rel="stylesheet" href="static/controls.css">
<script type="module">{_LOADER}</script>
<body><main><p>Loading…</p><noscript>This page needs JavaScript.</noscript></main></body>
</html>
"""
_VIEWER = """<link rel="stylesheet" href="static/swagger-ui.css">
<script src="static/swagger-ui-bundle.js"></script>
<script type="module" src="static/viewer.js"></script>
<body><div></div></body>
</html>
"""


class _Files(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_FRESH)
        return response


def add_pages(app: FastAPI, package: str) -> None:
    """`package` has the page's script, `static/app.js`."""
    head, headers = _HEAD.format(escape(app.title)), {"Content-Security-Policy": _POLICY} | _FRESH

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(head + _PAGE, headers=headers)

    @app.get("/docs", include_in_schema=False)
    async def viewer() -> HTMLResponse:
        return HTMLResponse(head + _VIEWER, headers=headers)

    mimetypes.add_type("text/javascript", ".js")  # the registry of Windows may say otherwise
    folders = [(package, "static"), (__package__, "static"), ("fastapi_swagger", "resources")]
    app.mount("/static", _Files(packages=[*folders]))
