"""The keys of a VQA job."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from vqa_ray.config import (
    CaptionFeatures,
    Encoding,
    GradientJob,
    Location,
    Model,
    ObjectFeatures,
    Section,
    Seed,
    SentenceFeatures,
    Share,
    TextFeatures,
    Train,
    Transformer,
)
from vqa_ray.storage import Place


class Answers(Section):
    size: PositiveInt = 3000
    """How many of the commonest training answers the model knows."""
    min_count: PositiveInt = 1
    """How often an answer must occur in training."""


class Decode(Section):
    top: Annotated[int, Field(ge=1, le=1024)] = 5
    """Answers given for each question."""
    temperature: Annotated[float, Field(ge=0.01, le=100)] | Literal["calibrated"] = "calibrated"
    """What the logits are divided by. It changes confidences, never answers."""


class VqaTrain(Train):
    mirror: bool = False
    """Adds a mirrored copy of each training question that allows one."""


class Candidate(BaseModel):
    answer: str
    confidence: float = Field(description="From 0 to 1.")


class Answered(Candidate):
    answers: list[Candidate] = Field(description="The best few, best first.")
    attention: list[list[float]] = Field([], description="Where the model looked, if it attends: rows from the top.")


class VqaJob(GradientJob):
    scoring: ClassVar[str] = "vqa_ray.tasks.vqa.metrics:AnswerScorer"
    output: ClassVar[str] = "answer"
    prediction: ClassVar[type[BaseModel]] = Answered
    asks: ClassVar[bool] = True

    answers: Answers = Answers()
    train: VqaTrain = VqaTrain()
    decode: Decode = Decode()


class AttentionSettings(Transformer):
    grounded: bool = True
    """Whether to use the image encoder's text tower, if it has one."""
    members: Annotated[int, Field(ge=1, le=64)] = 1
    """Models that are trained side by side and averaged. Time grows with it."""


class AttentionJob(VqaJob):
    implementation: ClassVar[str] = "vqa_ray.tasks.vqa.attention.task:AttentionTask"
    after_fit: ClassVar[tuple[str, ...]] = (*VqaJob.after_fit, "model.members")

    question: TextFeatures = TextFeatures()
    model: AttentionSettings = AttentionSettings()

    @property
    def streams(self) -> dict[str, Encoding]:
        return {"media": self.features, "question": self.question}


class Words(Section):
    vectors: Location | None = None
    """A file of word vectors, such as GloVe's. With none, the embeddings are learnt."""
    width: PositiveInt = 300
    """Of learnt embeddings, and which file of a zip is read."""


class LstmSettings(Model):
    lstm_width: PositiveInt = 64
    """Of the LSTM's state."""
    lstm_layers: PositiveInt = 2
    """Of the LSTM."""
    summary: Literal["output", "states"] = "output"
    """The LSTM's last output, or h and c of every layer."""
    activation: Literal["relu", "tanh"] = "relu"
    """After the linear layer that brings each branch to `model.width`."""
    fusion: Literal["concat", "concat-batchnorm", "product"] = "product"
    """Of the two branches. All but `concat` end each branch in BatchNorm."""
    hidden_layers: NonNegativeInt = 0
    """Between the fusion and the dropout before the output."""


class LstmJob(VqaJob):
    implementation: ClassVar[str] = "vqa_ray.tasks.vqa.lstm.task:LstmTask"
    after_fit: ClassVar[tuple[str, ...]] = (*VqaJob.after_fit, "model")

    words: Words = Words()
    model: LstmSettings = LstmSettings()

    @property
    def files(self) -> list[Place]:
        return [self.words.vectors] if self.words.vectors else []


class Use(Section):
    scene: bool = True
    """The stream of `features.*`."""
    objects: bool = True
    """The detector's stream."""
    question: bool = True
    """The question's stream. Its encoder also reads the choices and the captions."""
    captions: bool = True
    """The stream of given and generated captions."""


class Captions(Section):
    generator: str | None = None
    """A BLIP checkpoint, or a registered caption model such as `caption/3`."""
    count: Annotated[int, Field(ge=1, le=100)] = 10
    """Captions sampled for each image."""
    seed: Seed = 0
    """Of those samples."""
    dropout: Share = 0.1
    """The share of training questions whose given captions are withheld."""


class Counting(Section):
    per_image: Annotated[int, Field(ge=0, le=100)] = 0
    """The most counting questions generated for each training image. They need the detector, even with
    `use.objects=false`."""


class ChoiceJob(VqaJob):
    implementation: ClassVar[str] = "vqa_ray.tasks.vqa.choice.task:ChoiceTask"
    chooses: ClassVar[bool] = True
    after_fit: ClassVar[tuple[str, ...]] = (*VqaJob.after_fit, "captions.dropout")

    use: Use = Use()
    objects: ObjectFeatures = ObjectFeatures()
    question: SentenceFeatures = SentenceFeatures()
    captions: Captions = Captions()
    counting: Counting = Counting()
    model: Model = Model(width=1024, dropout=0.4)

    @model_validator(mode="after")
    def _has_something_to_read(self) -> Self:
        if not (self.use.scene or self.use.objects or self.use.question or self.use.captions):
            raise ValueError("use: every stream is switched off")
        if self.model.width < 8:
            raise ValueError("model.width is halved three times, so it must be at least 8")
        return self

    @property
    def streams(self) -> dict[str, Encoding]:
        streams: dict[str, Encoding] = {"choices": self.question}
        if self.use.scene:
            streams["media"] = self.features
        if self.use.objects or self.counting.per_image:
            streams["objects"] = self.objects
        if self.use.question:
            streams["question"] = self.question
        if self.use.captions:
            streams["captions"] = self.question
        if self.use.captions and (captions := self.captions).generator:
            streams["generated_captions"] = CaptionFeatures(
                encoder=captions.generator, reader=self.question.encoder, count=captions.count, seed=captions.seed
            )
        return streams
