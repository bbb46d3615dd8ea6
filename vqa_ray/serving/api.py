"""The HTTP endpoints, over loaded models."""

import secrets
from collections.abc import Mapping
from threading import Lock
from typing import Annotated, Any, NamedTuple

import msgspec
from fastapi import FastAPI, Form, HTTPException, Request, Response, UploadFile
from fastapi import Query as Parameter
from fastapi.responses import JSONResponse
from starlette.middleware.base import RequestResponseEndpoint
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from vqa_ray import __version__
from vqa_ray.datasets.files import Text
from vqa_ray.errors import UserError
from vqa_ray.tasks import TASKS, default_job
from vqa_ray.training.predictor import Predictor, Query

MAX_UPLOAD_BYTES = 512 * 2**20
MAX_RESULTS = 1000

Texts = Annotated[list[str] | None, Form(description="The field once for each text, or once with a JSON list.")]


class Served(NamedTuple):
    version: str
    predictor: Predictor


def build_api(models: Mapping[str, Served], token: str | None = None) -> FastAPI:
    """An application for `models`, by task. With a `token`, all but `/healthz` needs it as a bearer token."""
    computing = Lock()  # One forward pass already uses every core.

    def predict(task: str, file: UploadFile, query: Query) -> dict[str, Any]:
        if task not in models:
            raise HTTPException(404, f"no {task} model is served")
        version, predictor = models[task]
        inputs = predictor.decode(file.file.read(), query)
        with computing:
            return predictor.predict(inputs) | {"model": version}

    # Its documentation pages would load scripts from another host.
    api = FastAPI(title="vqa-ray", version=__version__, docs_url=None, redoc_url=None)
    api.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_UPLOAD_BYTES)

    @api.exception_handler(UserError)
    async def refuse(request: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    if token:

        @api.middleware("http")
        async def authorise(request: Request, call_next: RequestResponseEndpoint) -> Response:
            given = request.headers.get("authorization", "")
            if request.scope["path"] == "/healthz" or secrets.compare_digest(
                given.encode(), f"Bearer {token}".encode()
            ):
                return await call_next(request)
            return JSONResponse({"detail": "a bearer token is needed"}, 401, {"WWW-Authenticate": "Bearer"})

    # Plain functions run on threads, so decoding and encoding stay off the event loop.
    def add_route(task: str) -> None:
        def describe(file: UploadFile) -> dict[str, Any]:
            return predict(task, file, Query())

        def answer(
            file: UploadFile, question: Annotated[str, Form()], choices: Texts = None, captions: Texts = None
        ) -> dict[str, Any]:
            return predict(task, file, Query(question, _listed(choices), _listed(captions)))

        api.post(f"/{task}", name=task)(answer if default_job(task).asks else describe)

    for task in TASKS:
        add_route(task)

    @api.get("/search")
    def search(q: str = "", top: Annotated[int, Parameter(ge=1, le=MAX_RESULTS)] = 10) -> dict[str, Any]:
        if not (served := next((model for model in models.values() if model.predictor.bundle.index), None)):
            raise HTTPException(404, "no model that can search is served")
        bundle = served.predictor.bundle
        with computing:
            found = bundle.searched.nearest(bundle.query(q), top)
        # Where the server keeps its files is no client's business.
        results = [{"media": item["media"], "score": item["score"]} for item in found]
        return {"query": q, "results": results, "model": served.version}

    @api.get("/models")
    async def served() -> dict[str, dict[str, str]]:
        return {"models": {task: model.version for task, model in models.items()}}

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return api


def _listed(fields: list[str] | None) -> list[str] | None:
    if not (fields and len(fields) == 1 and fields[0].lstrip().startswith("[")):
        return fields
    try:
        return list(map(str, msgspec.json.decode(fields[0], type=list[Text])))
    except msgspec.DecodeError as error:
        raise HTTPException(422, f"a field that starts with [ must be a JSON list of texts: {error}") from error
