from pydantic import PositiveInt

from vqa_ray.config import ImageFeatures, Job, Section, TextFeatures


class Answers(Section):
    size: PositiveInt = 3000
    min_count: PositiveInt = 1


class VqaJob(Job):
    question: TextFeatures = TextFeatures()
    answers: Answers = Answers()

    @property
    def streams(self) -> dict[str, ImageFeatures | TextFeatures]:
        return {"media": self.features, "question": self.question}
