from pydantic import PositiveInt

from vqa_ray.config import Job, Section, Transformer


class Vocabulary(Section):
    size: PositiveInt = 10000
    min_count: PositiveInt = 2


class CaptionSettings(Transformer):
    max_words: PositiveInt = 30


class CaptionJob(Job):
    model: CaptionSettings = CaptionSettings()
    vocabulary: Vocabulary = Vocabulary()
