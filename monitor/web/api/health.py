"""/api/health. It needs no login, so it returns no plant data. It does not import FastAPI."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from monitor.errors import Refusal
from monitor.status import list_running_workers
from monitor.web.auth.principal import get_unrestricted_database


def get_health(request: Request) -> Response:
    """Needs no token. Returns `status` and `worker_running`, or 503 while the database is unavailable.

    With the parameter `require_worker`, it also returns 503 while no worker is running.
    """
    try:
        with get_unrestricted_database().read() as connection:
            is_worker_running = bool(list_running_workers(connection))
    except Refusal:
        return JSONResponse({"status": "database unavailable"}, 503)
    if "require_worker" in request.query_params and not is_worker_running:
        return JSONResponse({"status": "no worker", "worker_running": False}, 503)
    return JSONResponse({"status": "ok", "worker_running": is_worker_running})
