"""The FastAPI application: its routers, its OpenAPI description and its error responses."""

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from monitor.errors import DatabaseUnavailableError, ForbiddenError, Refusal
from monitor.web.api import cases, devices, events, hourly, labels, metrics, readings
from monitor.web.api.health import get_health
from monitor.web.api.schemas import Error
from monitor.web.auth.principal import get_principal

_MAX_VALIDATION_ERRORS = 5
# This only declares the token in the OpenAPI description. `AuthMiddleware` checks it.
_BEARER_TOKEN = Depends(HTTPBearer(auto_error=False, description="From `monitor tokens add NAME`."))

api = FastAPI(
    title="Plant monitor",
    version="1",
    description="Times are ISO 8601 with an offset, and spans are half-open.",
    openapi_url="/api/openapi.json",
    docs_url=None,  # Swagger UI and ReDoc would load their scripts from another host
    redoc_url=None,
    redirect_slashes=False,
    generate_unique_id_function=lambda route: route.name,
    responses={"4XX": {"model": Error, "description": "Refused"}},
)
for _module in (devices, readings, hourly, events, labels, cases, metrics):
    api.include_router(_module.router, dependencies=[_BEARER_TOKEN], responses={503: {"model": Error}})
api.add_api_route("/api/health", get_health, name="health", tags=["server"])


class Caller(BaseModel):
    name: str
    role: str


@api.get("/api/me", name="caller", tags=["server"], dependencies=[_BEARER_TOKEN])
async def get_caller() -> Caller:
    """Returns the caller's role, and the name that is stored as the author of the caller's labels."""
    actor = get_principal().actor
    return Caller(name=actor.name, role=actor.role.label)


@api.exception_handler(Refusal)
async def _handle_refusal(request: Request, refusal: Refusal) -> Response:
    if isinstance(refusal, DatabaseUnavailableError):
        return JSONResponse({"error": "The database is temporarily unavailable. Retry the request."}, 503)
    return JSONResponse({"error": str(refusal)}, 403 if isinstance(refusal, ForbiddenError) else 422)


@api.exception_handler(HTTPException)
async def _handle_http_error(request: Request, error: HTTPException) -> Response:
    # Starlette's messages, such as "Not Found", are not sentences and give no hint.
    hint = "" if error.detail.endswith((".", "?")) else ". /api/openapi.json describes the API."
    return JSONResponse({"error": error.detail + hint}, error.status_code, error.headers)


@api.exception_handler(RequestValidationError)
async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    if isinstance(error.body, bytes):
        message = "Send JSON, with the header Content-Type: application/json."
    else:
        details = error.errors()[:_MAX_VALIDATION_ERRORS]
        message = " ".join(f"{' '.join(map(str, detail['loc']))}: {detail['msg']}." for detail in details)
    # A field name in the request can contain a lone surrogate, which UTF-8 cannot encode.
    return JSONResponse({"error": message.encode(errors="replace").decode()}, 422)
