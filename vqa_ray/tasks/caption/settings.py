"""The keys of a caption job."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, Field, PositiveInt, model_validator

from vqa_ray.config import GradientJob, Section, Seed, Train, Transformer

Limit = PositiveInt | Literal["all"]


class Vocabulary(Section):
    size: Limit = 10000
    """How many of the commonest training words the model knows."""
    min_count: PositiveInt = 2
    """How often a word must occur in training."""
    merges: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    """Above 0, BPE with this many merges takes the place of words."""


class CaptionSettings(Transformer):
    max_tokens: Annotated[int, Field(ge=1, le=2000)] = 30
    """The longest caption, in words or BPE pieces."""
    positions: Literal["learned", "sinusoidal"] = "learned"
    """How the words' positions are embedded."""
    tied_output: bool = True
    """Whether the output layer is the word embeddings."""
    grounded: bool = True
    """Whether to use the encoder's text tower, if it has one."""


class CaptionTrain(Train):
    captions_per_video: Limit = "all"
    """How many of each training clip's captions are used, from the first. Scores use all."""


class Decode(Section):
    method: Literal["greedy", "beam", "sample", "consensus"] = "consensus"
    """How a caption is chosen."""
    n_best: Annotated[int, Field(ge=1, le=1024)] = 1
    """Captions given for each clip."""
    beams: Annotated[int, Field(ge=1, le=256)] = 5
    """Of `beam`."""
    length_penalty: Annotated[float, Field(ge=-10, le=10)] = 1.0
    """Beams are ranked by log-probability over length to this power."""
    samples: Annotated[int, Field(ge=2, le=1024)] = 128
    """Candidates for `consensus`."""
    temperature: Annotated[float, Field(ge=0.01)] = 0.7
    """Sampling first divides the logits by this."""
    top_k: PositiveInt = 64
    """It then keeps so many words."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Of those, it keeps the likeliest that hold this share of the probability."""
    seed: Seed = 0
    """Of the samples."""
    repetition_penalty: Annotated[float, Field(ge=1, le=100)] = 1.0
    """Multiplies the log-probability of a word that the caption holds already."""
    allow_loops: bool = False
    """True lets a caption repeat itself."""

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
