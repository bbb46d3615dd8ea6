"""The HTTP endpoints."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, File, Form, Request, Response, UploadFile
from fastapi import Query as Parameter
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from vqa_ray import __version__
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS, MAX_TEXTS
from vqa_ray.datasets.files import Text
from vqa_ray.errors import UserError
from vqa_ray.serving.engine import Engine
from vqa_ray.serving.guards import OPEN_FOLDER, Access, Guard
from vqa_ray.serving.lineup import Lineup
from vqa_ray.serving.schemas import REFUSALS, Found, Health, Models, prediction_schema
from vqa_ray.tasks import TASKS, default_job
from vqa_ray.training.predictor import Query

MAX_RESULTS = 1000
PAGE = Path(__file__).with_name("page")
PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; media-src blob:; base-uri 'none'; frame-ancestors 'none'"
MODEL = "One of the names in /models. By default, the task's default."
TEXTS = "The field once for each text, or once with a JSON list."

# The empty examples keep /docs from sending "string".
Upload = Annotated[UploadFile, File(description="An image or a video.")]
Question = Annotated[str, Form(description=f"Up to {MAX_TEXT_CHARACTERS} characters.")]
Texts = Annotated[list[str] | None, Form(description=TEXTS, examples=[[]])]
Name = Annotated[str | None, Form(description=MODEL, examples=[""])]


def build_api(lineup: Lineup, engine: Engine, access: Access) -> FastAPI:
    api = FastAPIOffline(
        title="vqa-ray",
        version=__version__,
        redoc_url=None,
        static_url=f"{OPEN_FOLDER}docs",
        form_limits={"max_files": 1, "max_fields": 2 * MAX_TEXTS},
        exception_handlers={UserError: _refuse, RequestValidationError: _refuse},
    )
    api.add_middleware(Guard, access=access, limits=engine.limits)
    # Only so that /docs asks for the token. A dependency runs after the body is read, so the guard checks it.
    router = APIRouter(responses=REFUSALS, dependencies=[Depends(HTTPBearer())] if access.token else [])

    def add_route(task: str) -> None:
        async def predict(request: Request, file: UploadFile, query: Query, name: str | None) -> dict[str, Any]:
            model = await lineup.model([task], name or request.query_params.get("model"))
            request.state.model = model.version
            return await engine.predict(model, await file.read(), query)

        async def describe(request: Request, file: Upload, model: Name = None) -> dict[str, Any]:
            return await predict(request, file, Query(), model)

        async def answer(
            request: Request,
            file: Upload,
            question: Question,
            choices: Texts = None,
            captions: Texts = None,
            model: Name = None,
        ) -> dict[str, Any]:
            return await predict(request, file, Query(question, _listed(choices), _listed(captions)), model)

        router.post(
            f"/{task}",
            name=task,
            operation_id=task,
            response_model=prediction_schema(task),
            response_model_exclude_unset=True,
        )(answer if default_job(task).asks else describe)

    for task in TASKS:
        add_route(task)

    @router.get("/search", response_model=Found)
    async def search(
        request: Request,
        q: Annotated[str, Parameter(description="A word or a phrase.")] = "",
        top: Annotated[int, Parameter(ge=1, le=MAX_RESULTS)] = 10,
        model: Annotated[str | None, Parameter(description=MODEL)] = None,
    ) -> dict[str, Any]:
        """Ranks the files that the model's job had."""
        found = await lineup.model([task for task in TASKS if default_job(task).indexes], model)
        request.state.model = found.version
        return await engine.search(found, q, top)

    @router.get("/models", response_model=Models)
    async def models() -> dict[str, Any]:
        cache = {"hits": engine.cache.hits, "misses": engine.cache.misses, "bytes": engine.cache.stored.currsize}
        return {"models": lineup.describe(), "cache": cache, "limits": engine.limits}

    @api.get("/healthz")
    async def health() -> Health:
        return Health(status="ok")

    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    api.include_router(router)
    api.mount(f"{OPEN_FOLDER}page", StaticFiles(directory=PAGE))
    return api


async def _refuse(request: Request, error: Exception) -> Response:
    error.__traceback__ = None  # Its frames hold the upload, in a cycle that could wait long to be collected.
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": "; ".join(map(_explain, error.errors()))}, 422)
    return JSONResponse({"detail": str(error)}, 422)


def _explain(problem: dict[str, Any]) -> str:
    if (field := problem["loc"][:2][-1]) == "file":
        return "file: upload the file itself, in a multipart form; no path or URL is opened"
    return f"{field}: {problem['msg']}"


def _listed(fields: list[str] | None) -> list[str] | None:
    if not (fields and len(fields) == 1 and re.fullmatch(r"\[.*\]", fields[0].strip(), re.DOTALL)):
        return fields
    try:
        return list(map(str, msgspec.json.decode(fields[0], type=list[Text])))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"a field in brackets must be a JSON list of texts: {error}") from error
