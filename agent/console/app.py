"""The web application."""

from __future__ import annotations

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from agent.archive.store import Archive
from agent.monitoring.health import Health
from agent.monitoring.metrics import Metrics
from agent.reloading import LiveConfig

# Or variables in the environment could make it export requests, with their patient IDs.
SILENT: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False}


def build_app(archive: Archive, live: LiveConfig, health: Health) -> FastAPI:
    app, metrics = FastAPI(openapi_url=None, telemetry=SILENT), Metrics(health)

    @app.get("/healthz")
    def healthz() -> Response:
        problems = health.problems()
        return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
