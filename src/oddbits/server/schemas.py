"""The bodies that the OpenAPI document describes."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from oddbits.analysis.alarm import Alarm
from oddbits.analysis.drift import FeatureDrift


class Error(BaseModel):
    detail: str


class Health(BaseModel):
    status: Literal["ok"]


class ResultRow(BaseModel):
    id: int | str = Field(description="The index in the request, an id cell, or a file name.")
    status: Literal["ok", "error", "incomplete"]
    score: float | None = Field(description="Larger for more anomalous samples.")
    p_value: float | None
    flagged: bool = Field(description="Whether p_value ≤ alpha, or the item is unreadable.")
    model_bits: float | None
    reference_bits: float | None
    reason: str = Field(description="Why the sample is flagged, or why it is unreadable.")
    findings: list[dict[str, Any]] = Field(description="The records from which reason is rendered.")
    segment: str | None = Field(None, description="Present if the model has segments.")


class Results(BaseModel):
    model_id: str = Field(description="The id of the model, which `oddbits info` also prints.")
    results: list[ResultRow]


class DriftResult(BaseModel):
    """The keys of `oddbits drift --json`."""

    model_config = ConfigDict(extra="allow")
    p_value: float
    shifted: bool
    size: float
    verdict: str
    columns: list[FeatureDrift]


class ModelInfo(BaseModel):
    """It has no values from the training data."""

    model_id: str
    kind: str
    model: str
    method: str
    alpha: float
    smallest_alpha: float
    items: int = Field(description="The number of training samples.")
    calibration_items: int
    features: list[str] = Field(description="The features that drift compares, such as columns.")
    limits: dict[str, int]


class MonitorInfo(BaseModel):
    samples: int
    alarming: bool = Field(description="Whether an incident is open.")
    statistic: float = Field(description="An alarm is raised when it reaches run_length.")
    run_length: int
    alarms: list[Alarm] = Field(description="The latest alarms, oldest first.")
    incidents: list[dict[str, Any]] = Field(description="The open and the latest closed incidents.")


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": description}
    for status, description in {
        401: "The token is missing or wrong.",
        403: "The request has another Host or Origin, and the service has no token.",
    }.items()
}
BODY_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": description}
    for status, description in {
        400: "The body cannot be parsed.",
        408: "The body did not arrive in time.",
        413: "The body is too large, or has too many items or pixels.",
        422: "The body or a parameter is invalid.",
        429: "The service has its maximum number of streams.",
        503: "The queue is full. Retry later.",
    }.items()
}


def describe_request(max_item_count: int, parameter: dict[str, Any]) -> dict[str, Any]:
    """Return the OpenAPI description of a request with items and one query `parameter`."""

    def build_schema(item_schema: dict[str, Any]) -> dict[str, Any]:
        items = {"type": "array", "items": item_schema, "maxItems": max_item_count}
        return {"schema": {"type": "object", "properties": {"items": items}, "required": ["items"]}}

    description = (
        "A row as an object or an array, a vector as an array, text as a string, or an image "
        "file in base64."
    )
    content = {
        "application/json": build_schema({"description": description}),
        "multipart/form-data": build_schema({"type": "string", "format": "binary"}),
    }
    return {
        "requestBody": {"required": True, "content": content},
        "parameters": [{"in": "query", **parameter}],
    }
