"""The HTTP routes beside the Streamlit pages: sign-in forms, the API, metrics and Plotly's script."""

from importlib import import_module
from importlib.metadata import distribution

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from monitor.web.api.health import get_health
from monitor.web.auth.login import AUTH_ROUTES

_PLOTLY_DISTRIBUTION = distribution("plotly")
PLOTLY_PATH = f"/assets/plotly-{_PLOTLY_DISTRIBUTION.version}.js"
_MAX_API_BODY_BYTES = 2**20


class _LazyApi:
    """An ASGI application that imports the API at its first request, so that FastAPI does not delay the start."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        module = await run_in_threadpool(import_module, "monitor.web.api.app")
        await module.api(scope, receive, send)


def serve_plotly_script(request: Request) -> Response:
    # With an explicit encoding, the gzip middleware skips these 5 MB, which would delay the first chart.
    headers = {"Cache-Control": "max-age=31536000, immutable", "Content-Encoding": "identity"}
    path = str(_PLOTLY_DISTRIBUTION.locate_file("plotly/package_data/plotly.min.js"))
    return FileResponse(path, headers=headers, media_type="text/javascript")


ROUTES = [
    *AUTH_ROUTES,
    Route("/api/health", get_health),
    Route("/api/readings", _LazyApi()),  # checks its own, larger limit on the body
    Route("/api/{rest:path}", _LazyApi(), max_body_size=_MAX_API_BODY_BYTES),
    Route("/metrics", _LazyApi()),
    Route(PLOTLY_PATH, serve_plotly_script),
]
