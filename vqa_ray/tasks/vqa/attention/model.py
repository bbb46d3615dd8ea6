"""A question's tokens attend to an image's, and their mean picks an answer."""

from typing import cast

from torch import Tensor, nn

from vqa_ray.config import Transformer
from vqa_ray.tasks.layers import Dropout, Layer, Memory
from vqa_ray.tasks.packing import Packing


class Answerer(nn.Module):
    def __init__(self, settings: Transformer, answers: int, media: tuple[int, int], question_width: int) -> None:
        super().__init__()
        self.memory = Memory(settings, *media)
        self.question = nn.Sequential(
            nn.LayerNorm(question_width),
            nn.Linear(question_width, settings.width),
            Dropout(settings.dropout),
        )
        self.layers = cast(list[Layer], nn.ModuleList(Layer(settings) for _ in range(settings.layers)))
        self.classify = nn.Sequential(
            nn.LayerNorm(settings.width), Dropout(settings.dropout), nn.Linear(settings.width, answers)
        )

    def forward(self, images: Tensor, questions: Tensor, packing: Packing) -> Tensor:
        """Logits [questions, answers] from `images` [images, tokens, width] and packed `questions` [tokens, width]."""
        memory = self.memory(images)
        hidden = self.question(questions.float()).float()
        for layer in self.layers:
            hidden = layer(hidden, packing, layer.project_memory(memory))
        return self.classify(packing.mean(hidden))
