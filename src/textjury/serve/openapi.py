"""The OpenAPI document. It names no class, since it can be read without the key."""

from typing import Any

import msgspec

from textjury.analysis.explanation import Word
from textjury.run.columns import REASONS
from textjury.run.run import Run
from textjury.serve.limits import Limits
from textjury.serve.requests import ExplainRequest, PredictRequest
from textjury.version import __version__

type Schema = dict[str, Any]

_REF_TEMPLATE = "#/components/schemas/{name}"
_ERRORS = {
    400: "The body is not JSON in UTF-8.",
    401: "The API key is missing or wrong.",
    403: "This Host, or this address, is not served.",
    408: "The body arrived too slowly.",
    413: "The request is over a limit.",
    415: "The content type is not application/json.",
    422: "The JSON does not fit the schema, or names no known class.",
    429: "The queue is full. Retry-After says when to try again.",
}
_STRING, _NUMBER, _BOOLEAN = ({"type": name} for name in ("string", "number", "boolean"))
_PROBABILITY = _NUMBER | {"minimum": 0, "maximum": 1}
_RUN = _STRING | {"description": "Names the run that answered. It changes with the models or thresholds."}


def document(run: Run, limits: Limits, keyed: bool) -> Schema:
    _, schemas = msgspec.json.schema_components(
        [PredictRequest, ExplainRequest, Word], ref_template=_REF_TEMPLATE
    )
    for request in (schemas["PredictRequest"], schemas["ExplainRequest"]):
        request["oneOf"] = [{"required": ["text"]}, {"required": ["texts"]}]
        request["properties"]["texts"]["maxItems"] = limits.texts
    schemas["Word"]["description"] = "`start` and `end` count code points. `contribution` is in log odds."
    security: list[Schema] = [{"bearer": []}, {"header": []}] if keyed else []

    def get(name: str, summary: str, answer: str, *errors: int) -> Schema:
        return {"get": _operation(name, summary, _ref(answer), errors, security * (401 in errors))}

    def post(name: str, summary: str, request: str, answer: str) -> Schema:
        shapes = [_ref(answer), _object(results=_array(_ref(answer)))]
        either = {"allOf": [{"oneOf": shapes}, _object(run=_RUN)]}
        body = {"required": True, "content": _json(_ref(request))}
        return {"post": _operation(name, summary, either, tuple(_ERRORS), security) | {"requestBody": body}}

    metrics = get("metrics", "Count requests and predictions, in Prometheus's format.", "Refusal", 401, 403)
    metrics["get"]["responses"]["200"]["content"] = {"text/plain": {"schema": _STRING}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "textjury", "version": __version__},
        "paths": {
            "/predict": post("predict", "Label one text or many.", "PredictRequest", "Prediction"),
            "/explain": post("explain", "Give each word's contribution.", "ExplainRequest", "Explanation"),
            "/model": get("model", "Describe the model and the limits.", "Model", 401, 403),
            "/metrics": metrics,
            "/health": get("health", "Say that the model is ready.", "Health", 403),
        },
        "components": {
            "schemas": schemas | _response_schemas(run),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            },
        },
    }


def _response_schemas(run: Run) -> dict[str, Schema]:
    kinds = {"b": "boolean", "i": "integer", "u": "integer", "f": "number"}
    label: Schema = {"type": kinds.get(run.classes.dtype.kind, "string")}
    labels = _nullable(_array(label) if run.multilabel else label)
    prediction = _object(
        prediction=labels | {"description": "Null where the model abstains."},
        probability=_nullable(_array(_PROBABILITY)) if run.multilabel else _PROBABILITY,
    )
    prediction["properties"] |= {
        "reason": _nullable(_STRING | {"enum": list(REASONS)})
        | {"description": "If the model may decline: why it did, or null."},
        "best_guess": labels
        | {"description": "If the model may decline: its withheld prediction, or null where it answers."},
        "probabilities": _array(_PROBABILITY)
        | {"description": "If asked for: every class's, in the order that /model gives."},
    }
    if not run.multilabel:
        prediction["description"] = "`top` adds `prediction_2`, `probability_2` and so on."
        prediction["patternProperties"] = {"^prediction_[0-9]+$": label, "^probability_[0-9]+$": _PROBABILITY}
    numbers = {"type": "object", "additionalProperties": _NUMBER}
    return {
        "Prediction": prediction,
        "Explanation": _object(
            model=_STRING,
            label=label,
            probability=_PROBABILITY,
            score=_NUMBER | {"description": "The label's log odds: the bias plus every word's contribution."},
            bias=_NUMBER,
            exact=_BOOLEAN | {"description": "False where contributions are the effects of deleting words."},
            words=_array(_ref("Word")),
        ),
        "Model": _object(
            run=_RUN,
            model=_STRING,
            classes=_array(label),
            multilabel=_BOOLEAN,
            thresholds=_array(_NUMBER),
            abstain_below=_NUMBER,
            limits=numbers,
        ),
        "Health": _object(status=_STRING, queued=numbers),
        "Refusal": _object(detail=_STRING),
    }


def _operation(name: str, summary: str, answer: Schema, errors: tuple[int, ...], security: Any) -> Schema:
    responses = {"200": {"description": "The answer.", "content": _json(answer)}} | {
        str(status): {"description": _ERRORS[status], "content": _json(_ref("Refusal"))} for status in errors
    }
    return {"operationId": name, "summary": summary, "responses": responses, "security": security}


def _ref(name: str) -> Schema:
    return {"$ref": _REF_TEMPLATE.format(name=name)}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}
