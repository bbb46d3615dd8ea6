"""The job schema. Each task extends `Job` with its own sections, in `tasks/<task>/settings.py`.

A key's docstring is its entry in `docs/jobs.md`, which `make docs` writes.
"""

import os
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from vqa_ray.errors import UserError
from vqa_ray.storage import Place, place, portable

if TYPE_CHECKING:
    import pyarrow as pa

Split = Literal["train", "val", "test"]
Device = Literal["auto", "cpu", "gpu"]
Precision = Literal["auto", "float32"]
Mask = Literal["attributes", "relations"]
Share = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(ge=16, le=2048)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}

OPERATIONAL = "device", "media_seconds", "train.checkpoint_seconds", "train.cuda_graphs", "train.max_failures"
"""The keys that change a result no more than other hardware would."""

MASK = "XXXunknownXXX"
"""Stands for a word that was taken out of a question."""


def _located(value: object) -> Place:
    """Made absolute, because workers and later commands run in other folders."""
    if not isinstance(value, str | Place):
        raise ValueError("give a path or s3://…")
    if not str(value):
        raise ValueError("the path is empty")
    try:
        # Path's own `expanduser` raises on an unknown user.
        return place(os.path.expanduser(value) if isinstance(value, str) else value).absolute()  # noqa: PTH111
    except UserError as error:
        raise ValueError(error) from None


def _as_text(value: object) -> Any:
    return {key: str(path) for key, path in value.items()} if isinstance(value, dict) else value and str(value)


def _by_split(value: object) -> object:
    if not isinstance(value, dict):
        return value
    if len(paths := {SPLIT_NAMES.get(name, name): path for name, path in value.items()}) < len(value):
        raise ValueError(f"{', '.join(value)} name one split twice")
    return paths


Location = Annotated[Place, PlainValidator(_located), PlainSerializer(_as_text)]
Locations = Annotated[Location | dict[Split, Location], BeforeValidator(_by_split)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _null(cls, value: object, info: ValidationInfo) -> object:
        """An override is text, and `null` stays text where the key must have a value."""
        field = cls.model_fields[str(info.field_name)]
        if value is None and isinstance(field.default, Section):  # Its keys are all commented out.
            return field.default
        return None if NoneType in get_args(field.annotation) and value == "null" else value


class Columns(Section):
    """A table's name for each column, if it has another. An empty name leaves that column unread."""

    media: str | None = None
    """A table's column of file names, if it is called something else."""
    caption: str | tuple[str, ...] | None = None
    """Its column of captions, or a list of columns."""
    question: str | None = None
    """Its column of questions."""
    answer: str | tuple[str, ...] | None = None
    """Its column of answers, or a list of columns."""
    split: str | None = None
    """Its column of splits. An empty name leaves a column unread, so that we divide the files."""
    group: str | None = None
    """Its column that keeps files on one side of a split."""
    question_id: str | None = None
    """Its column of the questions' ids."""
    choices: str | tuple[str, ...] | None = None
    """Its column of the answers to choose from, or a list of columns."""
    labels: str | tuple[str, ...] | None = None
    """Its column of the files' categories, or a list of columns."""


class Labels(Section):
    format: str = "table"
    """`table`, or a benchmark's own: `msrvtt`, `coco`, `vqa`, `gqa` or `daquar`."""
    annotations: Locations
    """A file, a zip or a folder; or one for each split, as `data.annotations.train`."""
    columns: Columns = Columns()

    @property
    def sources(self) -> list[tuple[Split | None, Place]]:
        """Each path of the annotations, and the split that it was given for."""
        return [*self.annotations.items()] if isinstance(self.annotations, dict) else [(None, self.annotations)]


class Data(Labels):
    media: Locations
    """A folder of images or videos; or one for each split."""
    split_seed: int = 0
    """Seeds the splits that we make."""
    val_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    """The validation split's share of the files, where we make it."""
    test_share: Annotated[float, Field(ge=0, lt=0.5)] = 0.1
    """The test split's share of the files that have no split."""
    max_lost_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of the examples that may lack features, as their files are missing or bad."""


class References(Labels):
    media: object = None
    """Unused, and allowed so that a run's three `data.*` keys can be pasted."""


class Scoring(Section):
    """What `score` is told."""

    data: References


class ImageFeatures(Section):
    """An encoder of an image, or of a clip's frames."""

    encoder: str = "facebook/dinov2-small"
    """A hub name, a timm model's name, a folder or a checkpoint file."""
    frames: Annotated[int, Field(ge=1, le=256)] = 1
    """How many frames of a clip. An image stands for all of them, and a short clip repeats some."""
    selection: Literal["uniform", "keyframes", "distinct"] = "uniform"
    """`uniform`: the middles of equal parts. `keyframes`: the keyframe nearest to each of those. `distinct`: of four
    times as many uniform frames, those whose thumbnails differ most. A frame that repeats is encoded once."""
    size: Size = 224
    """The side of the encoder's square input."""
    fit: Literal["stretch", "crop"] = "stretch"
    """Whether the whole picture is stretched to that square, or its centre is cropped."""
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    """The filter that scales it."""
    grid: Annotated[int, Field(ge=0, le=64)] = 2
    """An image encoder gives each frame a summary token, and its feature map pooled to `grid` by `grid`."""
    regions: bool = False
    """With SigLIP, a cell's token is its own attention pooling, which matches text, and not its mean."""
    period: PositiveInt = 1
    """Keeps every Nth token of a clip, from the first."""
    decoder: Literal["pyav", "decord"] = "pyav"
    """Of videos. decord runs on x86-64 Linux only."""
    precision: Literal["float", "int8"] = "float"
    """`int8` is faster on some CPUs, and gives other features."""


class ExactPicture(ImageFeatures):
    """One whose pixels seed random draws, and so must be the same on every platform."""


class TextFeatures(Section):
    """A text encoder, which gives one vector for each token."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A transformers text encoder. Its texts go through the feature store, as media do."""


class SentenceFeatures(TextFeatures):
    """A text encoder whose tokens are averaged into one vector."""


class WordVectors(TextFeatures):
    """A word2vec or GloVe file, in which a text is the mean of its words."""

    width: PositiveInt = 300
    """Picks one of the files of a zip."""


class ObjectFeatures(Section):
    """An object detector."""

    encoder: str = "facebook/detr-resnet-50"
    """Any transformers detector."""
    size: Size = 320
    """The side of its input."""
    threshold: Share = 0.7
    """The score above which an object counts."""


class CaptionFeatures(Section):
    """A model that writes captions of an image, each of which a text encoder turns into one vector."""

    encoder: str
    reader: str
    count: int
    seed: int


Encoding = ImageFeatures | TextFeatures | ObjectFeatures | CaptionFeatures


class Model(Section):
    width: PositiveInt = 256
    """Of the model's hidden vectors."""
    dropout: Share = 0.1
    """Within its layers."""
    label_smoothing: Share = 0.1
    """The share of each target that is spread over all outputs."""


class Transformer(Model):
    """Text layers that attend to the media's features."""

    heads: PositiveInt = 4
    """Of attention. They must divide the width."""
    layers: PositiveInt = 2
    """Transformer layers that attend to the features."""
    feed_forward: PositiveInt = 1024
    """The inner width of each layer."""
    norm: Literal["pre", "post"] = "pre"
    """Whether layer norms come before or after each block."""
    feature_dropout: Share = 0.0
    """On the features."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        return self


class Fit(Section):
    """What holds however a task is fitted."""

    workers: PositiveInt = 1
    """DDP workers. For `tags`, the fewest shards, which use all CPUs."""
    epochs: PositiveInt = 20
    """The most passes over the training examples, and the length of the cosine decay. `tags` takes one."""
    with_validation: bool = False
    """Makes the final fit, in which the validation split joins training."""
    max_failures: NonNegativeInt = 2
    """Restarts of a training, a trial or a shard after a worker dies. A training on Ray Train that has saved a
    checkpoint meanwhile gets as many again."""


class Train(Fit):
    batch_size: PositiveInt = 128
    """Captions or questions in a step, over all workers."""
    min_batches: PositiveInt = 1
    """The fewest steps in an epoch. A small data set gets smaller batches, down to 4, or it would hardly be learnt."""
    group_size: PositiveInt = 4
    """How many of one file's captions or questions go together and share its keys and values. More is faster and less
    varied."""
    shuffle: bool = True
    """False keeps the annotations' order in every epoch."""
    schedule: Literal["cosine", "noam", "constant"] = "cosine"
    """`cosine` peaks at the learning rate, and `constant` stays there. `noam` takes it as a factor of width^-0.5 ·
    min(step^-0.5, step · warm-up^-1.5), except that a warm-up under 2,000 steps keeps the peak of that one."""
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    """For AdamW, with betas 0.9 and 0.98 and epsilon 1e-9."""
    warmup_epochs: Annotated[float, Field(ge=0)] | None = 1.0
    """Warm-up lasts the shorter of this and `train.warmup_steps`. `null` leaves it to the steps."""
    warmup_steps: NonNegativeInt = 2000
    """The longest warm-up."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.05
    """For a run of up to 1,000 steps. A longer one multiplies it by √(1,000 / steps)."""
    clip_norm: Annotated[float, Field(ge=0)] = 1.0
    """The gradients' greatest norm; 0 turns clipping off."""
    average_epochs: Annotated[float, Field(ge=0)] = 1.0
    """The horizon of the moving average of weights that is validated and kept; 0 turns it off."""
    monitor: Literal["score", "loss"] = "score"
    """What picks the best epoch on validation. The score is accuracy, or CIDEr with greedy decoding."""
    patience: PositiveInt = 5
    """Training stops this many epochs after the best."""
    checkpoint_seconds: PositiveFloat = 300
    """The longest time between checkpoints, even within an epoch."""
    cuda_graphs: bool = True
    """On one GPU, a caption model's forward and backward pass is replayed as a CUDA graph."""


class Job(Section):
    implementation: ClassVar[str]
    """Where its task's class is. That needs torch, so it loads on demand."""
    scoring: ClassVar[str]
    """Where the function from examples and their `data.format` to its `Scorer` is."""
    output: ClassVar[str]
    """The key, in a prediction, of what is scored."""
    prediction: ClassVar[type[BaseModel]]
    """The keys of a prediction, for the endpoint's schema."""
    lists: ClassVar[bool] = False
    """Whether that is a list of texts, and not one."""
    asks: ClassVar[bool] = False
    """Whether each example holds a question."""
    chooses: ClassVar[bool] = False
    """Whether each question comes with answers to choose from."""
    indexes: ClassVar[bool] = False
    """Whether its task is `Searchable`, so that a bundle holds the files' names."""
    uses_labels: ClassVar[bool] = False
    """Whether the files' categories are read, where the annotations have any."""
    after_fit: ClassVar[tuple[str, ...]] = ("decode",)
    """Keys and sections that shape no example, feature or fitted task. Trials that differ only there share those."""

    task: str
    """`caption`, `vqa` or `tags`."""
    architecture: str
    """For `vqa`: `attention` (the default), `lstm` or `multiple-choice`. It decides which keys the job has."""
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=200)]
    """The MLflow experiment and registered model. By default, the job file's name."""
    seed: Seed = 0
    """Of weights, batches, dropout and clusters; never of the splits."""
    device: Device = "auto"
    """`auto` takes GPUs if the cluster has any, or can launch some."""
    precision: Precision = "auto"
    """`auto` computes in bf16 where the hardware has it."""
    promote: bool = True
    """False keeps the new version from becoming champion."""
    media_seconds: Annotated[float, Field(gt=0, le=86_400)] = 120
    """The deadline for decoding one file, which also gets a second for each MiB."""
    data: Data
    features: ImageFeatures = ImageFeatures()
    train: Fit = Fit()

    @property
    def streams(self) -> dict[str, Encoding]:
        """What is encoded. A text encoder reads the examples' column of its name, and any other their files."""
        return {"media": self.features}

    @property
    def own_encoders(self) -> dict[str, Encoding]:
        """Those that its task runs itself, on texts that no example holds."""
        return {}

    @property
    def files(self) -> list[Place]:
        """What else it reads, beside its data and its encoders."""
        return []

    @property
    def training_references(self) -> int | None:
        """How many of a training example's references are used, if not all."""
        return None

    @property
    def values(self) -> dict[str, Any]:
        """By their dotted keys, as JSON has them."""
        return dotted(self.model_dump(mode="json"))

    @property
    def identity(self) -> dict[str, Any]:
        """All but how it is run, so that work can resume on other hardware or from another submission."""
        return portable({key: value for key, value in self.values.items() if key not in OPERATIONAL})

    @property
    def preparation(self) -> str:
        """The same for jobs with the same examples, features and fitted task."""
        return repr({key: value for key, value in self.values.items() if self.shapes_fit(key)})

    @classmethod
    def shapes_fit(cls, key: str) -> bool:
        return key not in cls.after_fit and key.partition(".")[0] not in cls.after_fit

    def unusable(self, examples: pa.Table) -> dict[str, Any]:
        """A mask of the `examples` that its task can neither learn from nor score, for each cause."""
        return {}


class GradientJob(Job):
    """A job whose model is trained by gradient steps."""

    after_fit: ClassVar[tuple[str, ...]] = (
        *("decode", "seed"),
        *(f"model.{name}" for name in Transformer.model_fields),
        *(f"train.{name}" for name in Train.model_fields if name != "with_validation"),
    )

    architecture: str = "attention"
    model: Model = Model()
    train: Train = Train()


def dotted(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`tree` flattened to the names that overrides and MLflow parameters share, such as `model.heads`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
