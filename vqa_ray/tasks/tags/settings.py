"""The keys of a tags job."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, model_validator

from vqa_ray.config import Encoding, Job, Location, Section, Seed, SentenceFeatures, WordVectors
from vqa_ray.storage import Place

if TYPE_CHECKING:
    import pyarrow as pa


MAX_MAP_TAGS = 10


def _listed(value: object) -> object:
    """One value stands for a list of one, and an override gives several between commas."""
    if isinstance(value, str):
        return [item for part in value.strip("[]").split(",") if (item := part.strip().strip("'\""))]
    return value if isinstance(value, list | tuple) else [value]


Texts = Annotated[tuple[Annotated[str, Field(max_length=200)], ...], BeforeValidator(_listed)]
type Options[T] = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1, max_length=32)]
Weight = Annotated[float, Field(ge=0, le=1)]
Metric = Literal["cosine", "euclidean"]
ThirdView = Literal["none", "clusters", "labels"]


class Tags(Section):
    per_item: PositiveInt | Literal["all"] = "all"
    """How many of an item's most frequent words are its tags."""
    weighted: bool = True
    """Whether they count by their frequency in the item, or alike."""
    size: Annotated[int, Field(ge=1, le=100_000)] = 3000
    """The model knows so many tags: those of the most training items."""
    min_count: PositiveInt = 1
    """How many training items must hold a tag."""
    stop_words: Texts = ()
    """More words that are never tags: a list, or between commas."""


class Words(Section):
    encoder: str = SentenceFeatures().encoder
    """A transformers text encoder."""
    vectors: Location | None = None
    """A file of word vectors in its place."""
    width: PositiveInt = 300
    """Which file of a zip of vectors is read."""
    grounded: bool = True
    """Whether to use the image encoder's text tower, if it has one."""


class SpaceSettings(Section):
    pca: PositiveInt = 1024
    """The most principal components of the features."""
    clusters: Annotated[int, Field(ge=2, le=1024)] = 20
    """Of the third view."""

    ridge: Options[Annotated[float, Field(ge=0, le=1000)]] = (0.3,)
    """Added to each view's variances, as a multiple of their mean. 0 stands for 1e-7, which keeps a fit on few items
    determined. This and the keys below can be lists for validation to choose from."""
    components: Options[PositiveInt] = (128,)
    """The most that are kept."""
    power: Options[Annotated[float, Field(ge=0, le=32)]] = (2,)
    """Of the eigenvalues that weight them."""
    metric: Options[Metric] = ("cosine",)
    """`euclidean` is 1 - distance² / 2, with each view scaled to a mean squared length of 1."""
    third_view: Options[ThirdView] = ("none",)
    """In a list, `labels` is passed over if there are none."""
    grounding: Options[Weight] = (0.5,)
    """The text tower's share in tagging."""
    frequency: Options[Weight] = (0.09,)
    """The weight of a tag's log frequency."""

    @property
    def options(self) -> dict[str, tuple[Any, ...]]:
        """The settings that validation chooses."""
        return {name: values for name, values in self if isinstance(values, tuple)}


class Decode(Section):
    top: Annotated[int, Field(ge=1, le=1024)] = 5
    """Tags given for each file. Scores always use five."""
    grounding: Weight = 0.8
    """The text tower's share in a search. With 0, a search does not run it."""
    category_k: PositiveInt = 10
    """The k of category precision."""


class Map(Section):
    items: Annotated[int, Field(ge=1, le=5000)] = 500
    """The most files on the map, up to 5,000."""
    tags: Annotated[Texts, Field(max_length=MAX_MAP_TAGS)] = ()
    """Up to ten words or phrases to colour by."""
    seed: Seed = 0
    """Picks the files."""


class Tagged(BaseModel):
    tags: list[str] = Field(description="Best first.")
    scores: list[float] = Field(description="One for each tag.")


class TagsJob(Job):
    implementation: ClassVar[str] = "vqa_ray.tasks.tags.task:TagsTask"
    scoring: ClassVar[str] = "vqa_ray.tasks.tags.metrics:tag_scorer"
    output: ClassVar[str] = "tags"
    prediction: ClassVar[type[BaseModel]] = Tagged
    lists: ClassVar[bool] = True
    indexes: ClassVar[bool] = True
    uses_labels: ClassVar[bool] = True
    after_fit: ClassVar[tuple[str, ...]] = (
        *("decode", "map"),
        *(f"space.{name}" for name in SpaceSettings.model_fields if name not in ("clusters", "third_view")),
    )

    architecture: str = "cca"
    tags: Tags = Tags()
    words: Words = Words()
    space: SpaceSettings = SpaceSettings()
    decode: Decode = Decode()
    map: Map = Map()

    @model_validator(mode="after")
    def _can_choose(self) -> Self:
        undecided = [f"space.{name}" for name, values in self.space.options.items() if len(values) > 1]
        if undecided and self.train.with_validation:
            raise ValueError(
                f"train.with_validation=true leaves nothing to choose on; give one value, from an ordinary "
                f"run's result, for {', '.join(undecided)}"
            )
        return self

    @property
    def own_encoders(self) -> dict[str, Encoding]:
        if self.words.vectors:
            return {"words": WordVectors(encoder=str(self.words.vectors), width=self.words.width)}
        return {"words": SentenceFeatures(encoder=self.words.encoder)}

    @property
    def files(self) -> list[Place]:
        return [self.words.vectors] if self.words.vectors else []

    def unusable(self, examples: pa.Table) -> dict[str, Any]:
        from vqa_ray.tasks.tags.counts import are_wordless  # It loads NumPy, which parsing a job should not.

        return {"without_tags": are_wordless(examples["references"], self.tags.stop_words)}
