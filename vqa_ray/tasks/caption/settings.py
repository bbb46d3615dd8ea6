from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, Field, PositiveInt, model_validator

from vqa_ray.config import GradientJob, Section, Seed, Train, Transformer

Limit = PositiveInt | Literal["all"]


class Vocabulary(Section):
    size: Limit = 10000
    min_count: PositiveInt = 2
    merges: Annotated[int, Field(ge=0, le=1_000_000)] = 0


class CaptionSettings(Transformer):
    max_tokens: Annotated[int, Field(ge=1, le=2000)] = 30
    positions: Literal["learned", "sinusoidal"] = "learned"
    tied_output: bool = True
    grounded: bool = True


class CaptionTrain(Train):
    captions_per_video: Limit = "all"


class Decode(Section):
    method: Literal["greedy", "beam", "sample", "consensus"] = "consensus"
    n_best: Annotated[int, Field(ge=1, le=1024)] = 1
    beams: Annotated[int, Field(ge=1, le=256)] = 5
    length_penalty: Annotated[float, Field(ge=-10, le=10)] = 1.0
    samples: Annotated[int, Field(ge=2, le=1024)] = 128
    temperature: Annotated[float, Field(ge=0.01)] = 0.7
    top_k: PositiveInt = 64
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: Seed = 0
    repetition_penalty: Annotated[float, Field(ge=1, le=100)] = 1.0
    allow_loops: bool = False

    @property
    def drafts(self) -> int:
        """How many captions of a clip are written side by side."""
        return {"greedy": 1, "beam": self.beams, "sample": self.n_best, "consensus": self.samples}[self.method]

    @model_validator(mode="after")
    def _enough_drafts(self) -> Self:
        if self.n_best > self.drafts:
            remedy = {"greedy": "choose another method", "beam": "raise beams", "consensus": "raise samples"}
            raise ValueError(f"n_best is {self.n_best}, but {self.method} gives {self.drafts}; {remedy[self.method]}")
        return self


class Captioned(BaseModel):
    caption: str
    captions: list[str] = Field([], description="The best few, if the job has decode.n_best above 1.")


class CaptionJob(GradientJob):
    implementation: ClassVar[str] = "vqa_ray.tasks.caption.task:CaptionTask"
    scoring: ClassVar[str] = "vqa_ray.tasks.caption.metrics:caption_scorer"
    output: ClassVar[str] = "caption"
    prediction: ClassVar[type[BaseModel]] = Captioned
    after_fit: ClassVar[tuple[str, ...]] = (*GradientJob.after_fit, "model.positions", "model.tied_output")

    model: CaptionSettings = CaptionSettings()
    vocabulary: Vocabulary = Vocabulary()
    train: CaptionTrain = CaptionTrain()
    decode: Decode = Decode()

    @property
    def training_references(self) -> int | None:
        return None if self.train.captions_per_video == "all" else self.train.captions_per_video
