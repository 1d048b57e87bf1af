"""The web application. Only health, metrics, static files and signing in need no account."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable

import structlog
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware

from agent.console import assets
from agent.console.auth import sign_in
from agent.console.auth.access import ConsoleSessions, require_user
from agent.console.templating import render
from agent.console.viewing.recent import Viewers
from agent.console.views import commissioning, decisions, job_routes, lists, overview, patients
from agent.console.views.commissioning_process import ReportRun
from agent.monitoring.health import Health
from agent.monitoring.metrics import Metrics
from pipelines.contract import InputError

log = structlog.get_logger()
# Otherwise variables in the environment could make FastAPI export requests, with their patient IDs.
NO_TELEMETRY: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False}
MOST_FORM_BYTES = 65_536
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_app(health: Health, viewers: Viewers) -> FastAPI:
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    metrics = Metrics(health)
    app.state.health = health
    app.state.viewers = viewers
    app.state.report_run = ReportRun()
    app.state.sessions = ConsoleSessions(health.archive, health.live.config.directory)

    @app.get("/healthz")
    def healthz() -> Response:
        problems = health.problems()
        status = {"ok": not problems, "problems": problems, "warnings": health.warnings()}
        return JSONResponse(status, 503 if problems else 200)

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.mount(assets.ADDRESS, StaticFiles(directory=assets.FOLDER))
    app.include_router(sign_in.router)
    for pages in (overview, lists, patients, job_routes, decisions, commissioning):
        app.include_router(pages.router, dependencies=[Depends(require_user)])
    for kind in (HTTPException, RequestValidationError, InputError):
        app.add_exception_handler(kind, error_response)
    app.add_exception_handler(401, sign_in.require_sign_in)
    app.middleware("http")(protect_request)
    settings = health.live.config.console
    app.add_middleware(
        SessionMiddleware,
        secret_key=secrets.token_urlsafe(),  # sessions end with the node
        session_cookie=f"contourd-{settings.port}",
        max_age=None,
        https_only=bool(settings.certificate),
    )
    return app


async def protect_request(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    size = int(request.headers.get("content-length", 0))
    if size > MOST_FORM_BYTES or "transfer-encoding" in request.headers:
        return PlainTextResponse("That request is too large.", 413)
    try:
        response = await answer(request)
    except Exception as error:  # the page's boundary
        log.exception("page failed")
        response = error_response(request, error)
    response.headers.update(HEADERS)
    if response.status_code == 200 and request.scope["path"].startswith(f"{assets.ADDRESS}/"):
        response.headers["Cache-Control"] = assets.CACHE_CONTROL
    return response


def error_response(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=404, detail="Not Found"):
            status = 404
            message = "There is no such page."
        case HTTPException():
            status = error.status_code
            message = error.detail
        case RequestValidationError():
            status = 400
            message = (
                "The console cannot read that address or form. Go back, reload the page, and try "
                "again."
            )
        case InputError():
            status = 409
            message = str(error)
        case _:
            status = 500
            message = "Something went wrong. The node's log says where."
    if request.headers.get("accept") == "application/json":
        return JSONResponse({"error": message}, status)
    return render(request, "error", status, message=message)
