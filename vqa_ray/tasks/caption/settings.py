from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from vqa_ray.config import Job, Section, Transformer


class Vocabulary(Section):
    size: PositiveInt = 10000
    min_count: PositiveInt = 2


class CaptionSettings(Transformer):
    max_words: PositiveInt = 30


class Decode(Section):
    method: Literal["greedy", "consensus"] = "consensus"
    samples: Annotated[int, Field(ge=2, le=1024)] = 128
    temperature: Annotated[float, Field(ge=0.01)] = 0.8
    top_k: PositiveInt = 64


class CaptionJob(Job):
    model: CaptionSettings = CaptionSettings()
    vocabulary: Vocabulary = Vocabulary()
    decode: Decode = Decode()
