"""Generation at width 768, 2 layers, 98 tokens a clip and 10,000 words, in float32.

The peers have our weights: transformers' cached `generate` on an mBART decoder, and the loop of the VideoMAE
system, which takes 49 steps with no cache. The model is briefly trained on real captions, so that it ends them.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor

from benchmarks.padded import PaddedCaptioner
from benchmarks.timing import compare
from vqa_ray.datasets import read_examples
from vqa_ray.devices import local_device
from vqa_ray.features.table import FeatureTable
from vqa_ray.recipes import load_job
from vqa_ray.tasks.caption.decoding import decode
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.settings import CaptionSettings, Decode
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.tasks.caption.vocabulary import END, START, UNKNOWN, Caption
from vqa_ray.training import loop
from vqa_ray.training.batches import plan_epoch
from vqa_ray.training.state import State
from vqa_ray.workspace import Workspace

TOKENS, WIDTH, CLIPS, STEPS, BEAMS = 98, 768, 64, 120, 5


class TransformersCaptioner:
    """Also the tests' reference for beam search."""

    def __init__(self, model: Captioner, settings: CaptionSettings) -> None:
        config = transformers.MBartConfig(
            vocab_size=len(model.words),
            d_model=settings.width,
            decoder_layers=settings.layers,
            decoder_attention_heads=settings.heads,
            decoder_ffn_dim=settings.feed_forward,
            max_position_embeddings=len(model.positions),
            tie_word_embeddings=False,
            pad_token_id=UNKNOWN,
            bos_token_id=START,
            eos_token_id=END,
            forced_eos_token_id=None,
        )
        self.ours, self.model = model, transformers.MBartForCausalLM(config).eval()
        decoder = self.model.model.decoder
        decoder.layernorm_embedding = torch.nn.Identity()
        self.model.lm_head.bias = torch.nn.Parameter(model.bias.clone())
        self.model.lm_head.weight.data = (model.words if model.output is None else model.output).data.clone()
        decoder.embed_tokens.weight.data = model.scale * model.words.data
        decoder.embed_positions.weight.data[decoder.embed_positions.offset :] = model.positions.data
        decoder.layer_norm = model.norm
        for theirs, ours in zip(decoder.layers, model.layers, strict=True):
            own, cross = theirs.self_attn, theirs.encoder_attn
            splits = {ours.self_qkv: (own.q_proj, own.k_proj, own.v_proj), ours.cross_kv: (cross.k_proj, cross.v_proj)}
            for whole, parts in splits.items():
                for index, part in enumerate(parts):
                    part.load_state_dict({name: w.chunk(len(parts))[index] for name, w in whole.state_dict().items()})
            own.out_proj, cross.q_proj, cross.out_proj = ours.self_out, ours.cross_query, ours.cross_out
            theirs.self_attn_layer_norm, theirs.encoder_attn_layer_norm = ours.self_norm, ours.cross_norm
            theirs.final_layer_norm, (theirs.fc1, _, theirs.fc2) = ours.feed_norm, ours.feed_forward
        self.model.to(model.words.device)

    def __call__(self, features: Tensor, beams: int = 1, **options: object) -> list[Caption]:
        written = self.model.generate(
            torch.full((len(features), 1), START, device=features.device),
            encoder_hidden_states=self.ours.memory(features),
            cache=transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache()),
            num_beams=beams,
            min_new_tokens=1,
            max_new_tokens=self.ours.max_tokens,
            suppress_tokens=[UNKNOWN, START],
            **options,
        )
        return ended(written)


def original(model: PaddedCaptioner, features: Tensor, steps: int) -> list[Caption]:
    written = torch.full((len(features), 1), START, device=features.device)
    for _ in range(steps):
        logits = model(features, written)[:, -1]
        logits[:, [UNKNOWN, START]] = -torch.inf
        written = torch.cat([written, logits.argmax(1, keepdim=True)], 1)
    return ended(written)


def ended(written: Tensor) -> list[Caption]:
    return [tuple(row[1 : [*row, END].index(END)]) for row in written.tolist()]


def briefly_trained(annotations: Path) -> tuple[CaptionTask, Captioner, Tensor]:
    job = load_job("caption-videomae", ["data.format=msrvtt", f"data.annotations={annotations}", "data.media=."])
    examples, rng = read_examples(job.data), np.random.default_rng(0)
    task, shapes = CaptionTask.fit(job, examples, Workspace.at("workspace")), {"media": (TOKENS, WIDTH)}
    clips = (rng.standard_normal((CLIPS, 1, WIDTH)) + rng.standard_normal((CLIPS, TOKENS, WIDTH))).astype(np.float16)
    samples = task.samples(examples.slice(0, CLIPS), {"media": FeatureTable.of(list(clips))})
    torch.manual_seed(0)
    state = State(task.build_model(shapes).to(local_device(gpu=True)), shapes, 0)
    batches = [batch for _ in range(STEPS) for batch in plan_epoch(samples.media, 64, 4, rng)][:STEPS]
    for done, batch in enumerate(batches):
        loop.backward(state.model, samples, batch, "auto")
        loop.step(state, 5e-4 * min(1, (done + 1) / 10), 1)
    return task, state.model.eval(), torch.from_numpy(clips).to(state.model.words.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="captions in MSR-VTT's layout")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    task, model, clips = briefly_trained(arguments.annotations)
    torch.set_grad_enabled(False)
    padded = PaddedCaptioner(model, task.job.model).to(clips.device).eval()
    peer = TransformersCaptioner(model, task.job.model)

    def ours(features: Tensor, beams: int, allow_loops: bool = False) -> list[Caption]:
        settings = Decode(method="beam" if beams > 1 else "greedy", beams=beams, allow_loops=allow_loops)
        return [best for (best,) in decode(model, features, settings, task.rarity)]

    # The peers spend nothing on stopping loops. Ours does when it is timed.
    greedy = ours(clips, 1, allow_loops=True)
    if not (greedy == peer(clips) == original(padded, clips, model.max_tokens)):
        raise SystemExit("the greedy captions differ")
    if ours(clips, BEAMS, allow_loops=True) != peer(clips, BEAMS):
        raise SystemExit("the beams' captions differ")
    print(
        f"{clips.device.type}: {np.mean(list(map(len, greedy))):.1f} words a caption, at most {max(map(len, greedy))}"
    )

    for features in clips, clips[:1]:
        for beams in 1, BEAMS:
            peers = {"transformers": lambda features=features, beams=beams: peer(features, beams)}
            if beams == 1:
                peers["the original's loop"] = lambda features=features: original(padded, features, model.max_tokens)
            name = f"{f'{beams} beams' if beams > 1 else 'greedy'}, batches of {len(features)}"
            work = lambda features=features, beams=beams: ours(features, beams)  # noqa: E731
            compare(name, "clips/s", len(features), work, peers, arguments.rounds)


if __name__ == "__main__":
    main()
