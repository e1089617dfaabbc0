"""Serves the dashboard's files. They hold no data, so they need no token: the page asks the API with one."""

from functools import partial
from pathlib import Path

from aiohttp import web

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    "/" if file.name == "index.html" else f"/dashboard/{file.name}": file
    for file in _FOLDER.iterdir()
    if file.suffix in _TYPES
}
PATHS = frozenset(_FILES)
_HEADERS = {
    # With Trusted Types required and none allowed, the browser refuses to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none';"
        " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def routes() -> list[web.RouteDef]:
    return [web.get(path, partial(_serve, file)) for path, file in _FILES.items()]


async def _serve(file: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(file, headers=_HEADERS | {"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"})
