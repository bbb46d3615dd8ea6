"""What the endpoints answer. A task's own keys are in its settings."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, create_model

from vqa_ray.serving.settings import Limits
from vqa_ray.tasks import default_job

Version = Annotated[str, Field(description="The version that answered.", examples=["vqa/3"])]


def prediction_schema(task: str) -> type[BaseModel]:
    return create_model(f"{task.title()}Prediction", __base__=default_job(task).prediction, model=(Version, ...))


class Match(BaseModel):
    media: str = Field(description="The file's name in the job's data.")
    score: float


class Found(BaseModel):
    query: str
    results: list[Match] = Field(description="Best first.")
    model: Version


class Offered(BaseModel):
    name: str = Field(description="What it follows, and what a request names it by.", examples=["vqa@champion"])
    task: str
    default: bool = Field(description="Whether it answers requests that name no model.")
    model: str | None = Field(description="The version in use. Null until it is loaded.", examples=["vqa/3"])
    fit: str | None = Field(description="Its features.fit, which says what an attention grid covers.")
    error: str | None = Field(description="Why the version in use may not be the one that the name means now.")


class CacheUse(BaseModel):
    hits: int
    misses: int
    bytes: int


class Models(BaseModel):
    """As the replica that answers sees them."""

    models: list[Offered]
    cache: CacheUse
    limits: Limits


class Health(BaseModel):
    status: Literal["ok"]


class Refusal(BaseModel):
    detail: str = Field(description="The cause.")


REFUSALS: dict[int | str, dict[str, object]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: "The form is malformed",
        401: "The bearer token is missing or wrong",
        403: "The host's name is not loopback's, and the server has no token or proxy",
        404: "No such model is served",
        413: "The request is too large",
        422: "The file or a field cannot be used, or is past a limit",
        503: "Busy, or the model is not loaded. Retry-After gives the seconds to wait",
    }.items()
}
