"""The job schema. Each task extends `Job` with its own sections, in `tasks/<task>/settings.py`."""

import os
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BaseModel,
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


Location = Annotated[Place, PlainValidator(_located), PlainSerializer(_as_text)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _null(cls, value: object, info: ValidationInfo) -> object:
        """An override is text, and `null` stays text where the key must have a value."""
        optional = NoneType in get_args(cls.model_fields[str(info.field_name)].annotation)
        return None if optional and value == "null" else value


class Labels(Section):
    format: str
    annotations: Location | dict[Split, Location]


class Data(Labels):
    media: Location | dict[Split, Location]
    split_seed: int = 0
    val_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    test_share: Annotated[float, Field(ge=0, lt=0.5)] = 0.1
    max_lost_share: Annotated[float, Field(ge=0, le=1)] = 0.05


class References(Labels):
    media: object = None
    """Unused, and allowed so that a run's three `data.*` keys can be pasted."""


class Scoring(Section):
    """What `score` is told."""

    data: References


class ImageFeatures(Section):
    """An encoder of an image, or of a clip's frames."""

    encoder: str = "facebook/dinov2-small"
    frames: Annotated[int, Field(ge=1, le=256)] = 1
    selection: Literal["uniform", "keyframes", "distinct"] = "uniform"
    size: Size = 224
    fit: Literal["stretch", "crop"] = "stretch"
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    grid: Annotated[int, Field(ge=0, le=64)] = 2
    regions: bool = False
    period: PositiveInt = 1
    decoder: Literal["pyav", "decord"] = "pyav"
    precision: Literal["float", "int8"] = "float"


class ExactPicture(ImageFeatures):
    """One whose pixels seed random draws, and so must be the same on every platform."""


class TextFeatures(Section):
    """A text encoder, which gives one vector for each token."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceFeatures(TextFeatures):
    """A text encoder whose tokens are averaged into one vector."""


class WordVectors(TextFeatures):
    """A word2vec or GloVe file, in which a text is the mean of its words."""

    width: PositiveInt = 300
    """Picks one of the files of a zip."""


class ObjectFeatures(Section):
    """An object detector."""

    encoder: str = "facebook/detr-resnet-50"
    size: Size = 320
    threshold: Share = 0.7


class CaptionFeatures(Section):
    """A model that writes captions of an image, each of which a text encoder turns into one vector."""

    encoder: str
    reader: str
    count: int
    seed: int


Encoding = ImageFeatures | TextFeatures | ObjectFeatures | CaptionFeatures


class Model(Section):
    width: PositiveInt = 256
    dropout: Share = 0.1
    label_smoothing: Share = 0.1


class Transformer(Model):
    """Text layers that attend to the media's features."""

    heads: PositiveInt = 4
    layers: PositiveInt = 2
    feed_forward: PositiveInt = 1024
    norm: Literal["pre", "post"] = "pre"
    feature_dropout: Share = 0.0

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        return self


class Fit(Section):
    """What holds however a task is fitted."""

    workers: PositiveInt = 1
    epochs: PositiveInt = 20
    """The most passes over the training examples."""
    with_validation: bool = False
    max_failures: NonNegativeInt = 2


class Train(Fit):
    batch_size: PositiveInt = 128
    group_size: PositiveInt = 4
    shuffle: bool = True
    schedule: Literal["cosine", "noam", "constant"] = "cosine"
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    warmup_epochs: Annotated[float, Field(ge=0)] | None = 1.0
    warmup_steps: NonNegativeInt = 2000
    weight_decay: Annotated[float, Field(ge=0)] = 0.05
    clip_norm: Annotated[float, Field(ge=0)] = 1.0
    average_epochs: Annotated[float, Field(ge=0)] = 1.0
    monitor: Literal["score", "loss"] = "score"
    patience: PositiveInt = 5
    checkpoint_seconds: PositiveFloat = 300
    cuda_graphs: bool = True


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
    architecture: str
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=200)]
    seed: Seed = 0
    device: Device = "auto"
    precision: Precision = "auto"
    promote: bool = True
    media_seconds: Annotated[float, Field(gt=0, le=86_400)] = 120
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

    def unusable(self, examples: "pa.Table") -> dict[str, Any]:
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
