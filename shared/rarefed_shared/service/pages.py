"""A service's web page: static files that call its REST API with the user's token."""

from collections.abc import Mapping
from html import escape

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

# Inline styles are for the report, which the dashboard opens as a blob that inherits this policy.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="static/style.css">
<script type="module" src="static/app.js"></script>
<header><strong>{title}</strong><nav>{links}</nav><button hidden>Sign out</button></header>
<main tabindex="-1"><noscript>This page needs JavaScript.</noscript></main>
</html>
"""


def add_page(app: FastAPI, package: str, links: Mapping[str, str]) -> None:
    """`package` has the page's script, `static/app.js`. `links` maps its views to their names."""
    nav = "".join(f'<a href="#{view}">{escape(name)}</a>' for view, name in links.items())
    html = _PAGE.format(title=escape(app.title), links=nav)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})

    app.mount("/static", StaticFiles(packages=[(package, "static"), (__package__, "static")]))
