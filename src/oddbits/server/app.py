"""The routes of the service, and the server that runs them."""

import asyncio
import json
import re
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from oddbits.analysis.drift import DEFAULT_LEVEL
from oddbits.core.errors import OddbitsError, validate_probability
from oddbits.server import schemas
from oddbits.server.gate import PUBLIC_PATHS, Gate
from oddbits.server.items import count_pixels
from oddbits.server.listener import configure_server, open_listener, serve_until_signal
from oddbits.server.metrics import Metrics
from oddbits.server.scorer import Scorer
from oddbits.server.service import EventWriter, Service
from oddbits.server.settings import PIXELS_PER_BYTE, Settings

STREAM_PATTERN = r"^[A-Za-z0-9_.:-]{1,128}$"
STREAM_PARAMETER = {
    "name": "stream",
    "description": "The name of a stream that belongs to this client. With true, the default "
    "stream. With false, the items are scored alone, and no monitor sees them.",
    "schema": {"type": "string", "pattern": STREAM_PATTERN, "default": "true"},
}
STREAM_ROUTE: dict[str, Any] = {
    "openapi_extra": {"parameters": [{"in": "query", **STREAM_PARAMETER}]},
    "responses": {422: schemas.BODY_ERROR_RESPONSES[422]},
}
LEVEL_PARAMETER = {
    "name": "level",
    "description": "The significance level of the test.",
    "schema": {
        "type": "number",
        "exclusiveMinimum": 0,
        "exclusiveMaximum": 1,
        "default": DEFAULT_LEVEL,
    },
}


def run_server(settings: Settings, port: int, write_events: EventWriter) -> None:
    """Serve until SIGINT or SIGTERM, then finish the pending requests. Port 0 is any free port."""
    config = create_config(settings, write_events)
    with open_listener(settings.host, port) as listener:
        serve_until_signal(config, listener)


def create_config(settings: Settings, write_events: EventWriter, **options: Any) -> uvicorn.Config:
    """Load the model, and return the configuration of its server, with further `options`."""
    return configure_server(create_app(settings, write_events), settings, **options)


def create_app(settings: Settings, write_events: EventWriter) -> FastAPI:
    """Load the model, and return the ASGI application."""
    service = Service(settings, write_events)
    metrics = Metrics(service)
    app = FastAPI(
        title="oddbits",
        version=version("oddbits"),
        summary="Detect samples that are unlike the training data.",
        redoc_url=None,
        lifespan=lambda _: service.run_tasks(),
        responses=schemas.ERROR_RESPONSES,
    )
    _add_scoring_routes(app, service)
    _add_status_routes(app, service, metrics)
    paths = {*app.openapi()["paths"], *PUBLIC_PATHS}
    app.add_middleware(Gate, settings=settings, metrics=metrics, paths=paths)
    if settings.token:
        document = app.openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        document["paths"]["/healthz"]["get"]["security"] = []
    return app


def _add_scoring_routes(app: FastAPI, service: Service) -> None:
    """These routes parse their own bodies, since one invalid item must not reject the others."""
    max_count = service.settings.max_item_count

    @app.post(
        "/v1/score",
        response_model=schemas.Results,
        responses=schemas.BODY_ERROR_RESPONSES,
        openapi_extra=schemas.describe_request(max_count, STREAM_PARAMETER),
    )
    async def score_items(request: Request) -> Response:
        """Score each item, and pass it to the monitor. An unreadable item gives one error row."""
        name, monitors = _get_stream_name(request, service), service.streams.monitors
        if name and name not in monitors and len(monitors) >= service.settings.max_stream_count:
            raise HTTPException(429, f"there are {len(monitors):,} streams; end one with DELETE")
        items, file_names = await _read_items(request, service)
        rows, model_id = await service.score_items(items, name) if items else ([], service.model_id)
        return _create_response(
            {"model_id": model_id, "results": _apply_file_names(rows, file_names)}
        )

    @app.post(
        "/v1/drift",
        response_model=schemas.DriftResult,
        responses=schemas.BODY_ERROR_RESPONSES,
        openapi_extra=schemas.describe_request(max_count, LEVEL_PARAMETER),
    )
    async def detect_drift(request: Request) -> Response:
        """Test whether the items, as one batch, have shifted from the calibration data."""
        try:
            level = float(request.query_params.get("level", DEFAULT_LEVEL))
            validate_probability("level", level)
        except ValueError:
            raise HTTPException(422, "level must be a number between 0 and 1") from None
        items, file_names = await _read_items(request, service)
        if not items:
            raise HTTPException(422, "items is empty")
        try:
            scorer = Scorer(service.streams.prototype)
            values = await service.run_in_worker(scorer.detect_drift, items, level)
        except OddbitsError as error:
            return _create_response({"detail": str(error)}, 422)
        _apply_file_names(values["most_foreign"], file_names)
        return _create_response(values)


def _add_status_routes(app: FastAPI, service: Service, metrics: Metrics) -> None:
    settings = service.settings

    @app.get("/v1/model", response_model=schemas.ModelInfo)
    async def get_model() -> Response:
        """Describe the model in use, and the limits of the service."""
        fitted = service.streams.prototype.fitted
        info = schemas.ModelInfo(
            model_id=fitted.model_id,
            kind=fitted.kind.name,
            model=fitted.model,
            method=fitted.method,
            alpha=fitted.resolve_alpha(),
            smallest_alpha=fitted.calibration.min_alpha,
            items=fitted.sample_count,
            calibration_items=len(fitted.calibration),
            features=list(dict.fromkeys(feature.name for feature in fitted.kind.drift_features)),
            limits={
                "body_bytes": settings.max_body_size,
                "items": settings.max_item_count,
                "queue": settings.max_queue_length,
            },
        )
        return _create_response(info.model_dump())

    @app.get("/v1/monitor", response_model=schemas.MonitorInfo, **STREAM_ROUTE)
    async def get_monitor(request: Request) -> Response:
        """Return the state of a stream, and its latest alarms and incidents."""
        name = _get_stream_name(request, service) or ""
        return _create_response(await service.run_in_worker(service.clients.describe_stream, name))

    @app.delete("/v1/monitor", response_model=schemas.Results, **STREAM_ROUTE)
    async def end_stream(request: Request) -> Response:
        """End a stream, resolve its incidents, and return the samples that it held back."""
        name = _get_stream_name(request, service)
        rows = [] if name is None else await service.run_in_worker(service.clients.end_stream, name)
        return _create_response({"model_id": service.model_id, "results": rows})

    @app.get("/healthz", responses={503: {"model": schemas.Error}})
    async def get_health() -> schemas.Health:
        """Answer with status 200 unless the state file cannot be written. It needs no token."""
        if service.save_error:
            raise HTTPException(503, "cannot save the monitor's state; see the log")
        return schemas.Health(status="ok")

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def get_metrics() -> Response:
        """Return the metrics in the Prometheus text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _get_stream_name(request: Request, service: Service) -> str | None:
    """Return None for items that belong to no stream."""
    name = request.query_params.get("stream", "true")
    if not re.fullmatch(STREAM_PATTERN, name):
        raise HTTPException(
            422, f"stream must be true, false or a name that matches {STREAM_PATTERN}"
        )
    if name.lower() == "true":
        return service.clients.get_default_name(request.client.host if request.client else "")
    return None if name.lower() == "false" else name


async def _read_items(request: Request, service: Service) -> tuple[list[Any], list[str | None]]:
    """Return the JSON items, or the content and the file name of each part of a form."""
    max_count = service.settings.max_item_count
    limit_error = HTTPException(413, f"the request exceeds the limit of {max_count:,} items")
    items: list[Any] = []
    file_names: list[str | None] = []
    try:
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            async with request.form(max_files=max_count + 1, max_fields=max_count + 1) as form:
                for _, part in form.multi_items():
                    items.append(part if isinstance(part, str) else await part.read())
                    file_names.append(None if isinstance(part, str) else part.filename)
        else:
            content = json.loads(await request.body())
            if not isinstance(content, dict) or not isinstance(content.get("items"), list):
                raise HTTPException(422, 'the body must have the form {"items": [...]}')
            items = content["items"]
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise HTTPException(400, f"cannot parse the body: {str(error)!a}") from None
    except HTTPException as error:  # Starlette reports its limits on a form as status 400.
        raise limit_error if error.detail.startswith("Too many") else error from None
    if len(items) > max_count:
        raise limit_error
    if service.streams.prototype.fitted.kind.sample_type == "file":
        max_pixel_count = PIXELS_PER_BYTE * service.settings.max_body_size
        if await asyncio.to_thread(count_pixels, items) > max_pixel_count:
            raise HTTPException(413, f"the images exceed the limit of {max_pixel_count:,} pixels")
    return items, file_names


def _apply_file_names(rows: list[dict[str, Any]], names: list[str | None]) -> list[dict[str, Any]]:
    for row in rows if names else ():
        if isinstance(row["id"], int):
            row["id"] = names[row["id"]] or row["id"]
    return rows


def _create_response(content: Any, status: int = 200) -> Response:
    """ASCII escapes keep the response valid if it quotes a lone surrogate from the request."""
    return Response(json.dumps(content), status, media_type="application/json")
