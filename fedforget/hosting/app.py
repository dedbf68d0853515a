"""The HTTP API of a hosted model."""

import asyncio
import hmac
import json
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Base64Bytes, BaseModel, Field
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fedforget.hosting.current import CurrentModel
from unlearning.errors import FedforgetError, InputError
from unlearning.export.model import ExportedModel
from unlearning.protocol.documents import Json

MAX_ROWS = 10_000
MAX_IMAGES = 100
MAX_BYTES = 32 * 2**20
_TOKEN: Json = {"security": [{"token": []}]}


class Question(BaseModel, extra="forbid"):
    rows: list[dict[str, str | bool | int | float | None]] = Field(
        [], max_length=MAX_ROWS, description="A table's rows, texts or prompts, by column name."
    )
    images: list[Base64Bytes] = Field([], max_length=MAX_IMAGES, description="Files, in base 64.")
    explain: bool = Field(False, description="Add what each column of a table adds to a result.")


class Answer(BaseModel):
    model: str = Field(description="The digest of the model that has answered.")
    predictions: list[Json] = Field(description="As `fedforget predict --json` gives them.")
    warnings: list[str]


class Description(BaseModel):
    model: str = Field(description="Its digest.")
    task: str
    classes: list[str]
    columns: list[str] = Field(description="Those that a table's row must have.")


class Error(BaseModel):
    error: str = Field(description="The cause and the fix.")


def host_app(current: CurrentModel, token: str) -> ASGIApp:
    errors: dict[int | str, Json] = {"4XX": {"model": Error}, 503: {"model": Error}}
    app = FastAPI(title="fedforget host", version="1", docs_url=None, redoc_url=None)
    # One thread predicts, since warnings can be caught for only one call at a time.
    predicting = ThreadPoolExecutor(1)

    async def answered(work: partial[Json]) -> Response:
        loop = asyncio.get_running_loop()
        return _json(await loop.run_in_executor(predicting, current.answer, work))

    @app.post("/v1/predict", responses={200: {"model": Answer}} | errors, openapi_extra=_TOKEN)
    async def predict(question: Question) -> Response:
        """Predict from rows, or from images."""
        if bool(question.rows) == bool(question.images):
            raise InputError("Give either rows or images.")
        return await answered(partial(_predicted, question))

    @app.get("/v1/model", responses={200: {"model": Description}} | errors, openapi_extra=_TOKEN)
    async def describe() -> Response:
        """The model that answers now."""
        return await answered(partial(_described))

    for kind in (FedforgetError, RequestValidationError):
        app.add_exception_handler(kind, _refused)
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi()["components"]["securitySchemes"] = schemes
    return partial(_guarded, app, f"Bearer {token}".encode())


def _predicted(question: Question, model: ExportedModel) -> Json:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        if question.rows:
            found = model.predict(question.rows, explain=question.explain)
        else:
            found = _of_images(question, model)
    told = dict.fromkeys(str(warning.message) for warning in caught or ())
    return {"model": model.digest, "predictions": found, "warnings": list(told)}


def _of_images(question: Question, model: ExportedModel) -> list[Json]:
    if model.columns:
        raise InputError("This model takes no images. Give rows.")
    with tempfile.TemporaryDirectory(prefix="fedforget-") as directory:
        paths = [Path(directory, f"image {n}") for n in range(1, len(question.images) + 1)]
        for path, content in zip(paths, question.images, strict=True):
            path.write_bytes(content)
        try:
            found = model.predict(paths, explain=question.explain)
        except InputError as error:
            raise InputError(str(error).replace(f"{directory}/image ", "")) from None
    return [{k: v for k, v in one.items() if k not in ("file", "mask")} for one in found]


def _described(model: ExportedModel) -> Json:
    facts = {"task": model.task, "classes": model.classes, "columns": model.columns}
    return {"model": model.digest, **facts}


async def _guarded(
    app: ASGIApp, expected: bytes, scope: Scope, receive: Receive, send: Send
) -> None:
    """The token and the size are checked before any body is read."""
    headers = Headers(scope=scope)
    has_token = hmac.compare_digest(headers.get("authorization", "").encode("latin-1"), expected)
    if scope["path"] != "/openapi.json" and not has_token:
        app = _json({"error": "Send the header Authorization: Bearer TOKEN."}, 401)
        app.headers["www-authenticate"] = "Bearer"
    elif "transfer-encoding" in headers:
        app = _json({"error": "Send the body with a Content-Length."}, 411)
    elif int(headers.get("content-length", 0)) > MAX_BYTES:
        app = _json({"error": f"A call may have up to {MAX_BYTES // 2**20} MiB. Send less."}, 413)
    await app(scope, receive, send)


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:3])
        return _json({"error": " ".join(problems)}, 400)
    return _json({"error": str(error)}, 400 if isinstance(error, InputError) else 503)


def _json(document: Any, status: int = 200) -> Response:
    return Response(json.dumps(document), status, {"cache-control": "no-store"}, "application/json")
