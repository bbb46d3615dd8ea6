"""Generation at width 768, 2 layers, 98 tokens a clip and 10,000 words, in float32.

The peer is transformers' cached `generate` on an mBART decoder with our weights. The model is briefly trained,
so that it ends its captions.
"""

from argparse import Namespace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor

from benchmarks.jobs import captioned, job_of, random_features
from benchmarks.padded import PaddedCaptioner
from benchmarks.timing import Lap, Work, check, race, report, seconds
from vqa_ray.devices import local_device
from vqa_ray.tasks.caption.decoding import decode
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.settings import CaptionSettings, Decode
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.tasks.caption.vocabulary import END, START, UNKNOWN, Caption
from vqa_ray.training.batches import plan_epoch
from vqa_ray.training.state import State
from vqa_ray.training.steps import backward, step

TOKENS, WIDTH, CLIPS, STEPS, BEAMS = 98, 768, 64, 120, 5
MOST_BATCHES = 8
DEVICE = local_device(gpu=True)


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
            layers = ours.self_out, ours.cross_query, ours.cross_out, *ours.feed_forward[::2]
            twins = own.out_proj, cross.q_proj, cross.out_proj, theirs.fc1, theirs.fc2
            splits |= {layer: [twin] for layer, twin in zip(layers, twins, strict=True)}
            for whole, parts in splits.items():
                for index, part in enumerate(parts):
                    part.load_state_dict({name: w.chunk(len(parts))[index] for name, w in whole.state_dict().items()})
            theirs.self_attn_layer_norm, theirs.encoder_attn_layer_norm = ours.self_norm, ours.cross_norm
            theirs.final_layer_norm = ours.feed_norm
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
    """The VideoMAE system's loop, with no cache and no early end."""
    written = torch.full((len(features), 1), START, device=features.device)
    for _ in range(steps):
        logits = model(features, written)[:, -1]
        logits[:, [UNKNOWN, START]] = -torch.inf
        written = torch.cat([written, logits.argmax(1, keepdim=True)], 1)
    return ended(written)


def ended(written: Tensor) -> list[Caption]:
    return [tuple(row[1 : [*row, END].index(END)]) for row in written.tolist()]


def briefly_trained(annotations: Path | None) -> tuple[CaptionTask, Captioner, Tensor]:
    job, examples, rng = job_of("caption-videomae"), captioned(annotations), np.random.default_rng(0)
    task, features = CaptionTask.fit(job, examples, None), random_features(CLIPS, TOKENS, WIDTH)
    samples = task.samples(examples.slice(0, CLIPS), {"media": features})
    torch.manual_seed(0)
    state = State(task.build_model({"media": features.shape}).to(DEVICE), {}, 0)
    batches = [batch for _ in range(STEPS) for batch in plan_epoch(samples.media, 64, 4, rng)][:STEPS]
    for done, batch in enumerate(batches):
        backward(state.model, samples, batch, "auto")
        step(state, 5e-4 * min(1, (done + 1) / 10), 1)
    return task, state.model.eval().cpu(), features.stacked()


def generating(is_ours: bool, trained: tuple[CaptionTask, Captioner, Tensor], count: int, beams: int) -> Work:
    """The peer spends nothing on stopping loops. Ours does, except for the captions that are compared."""
    torch.set_grad_enabled(False)
    task, model, batches = trained[0], trained[1].to(DEVICE), trained[2].to(DEVICE).split(count)[:MOST_BATCHES]
    if not is_ours:
        peer = TransformersCaptioner(model, task.job.model)
        return lambda: [caption for batch in batches for caption in peer(batch, beams)]

    def ours(allow_loops: bool) -> list[Caption]:
        settings = Decode(method="beam" if beams > 1 else "greedy", beams=beams, allow_loops=allow_loops)
        with torch.inference_mode():
            return [best for batch in batches for (best,) in decode(model, batch, settings, task.rarity)]

    compared = ours(allow_loops=True)
    return lambda: Lap(compared, seconds(partial(ours, allow_loops=False)))


def measure(options: Namespace) -> None:
    trained = briefly_trained(options.annotations)
    for count, beams in product((CLIPS, 1), (1, BEAMS)):
        sides = {side: partial(generating, side == "ours", trained, count, beams) for side in ("ours", "theirs")}
        own, peer = race(sides, min(CLIPS, count * MOST_BATCHES), options.rounds).values()
        name = f"{f'{beams} beams' if beams > 1 else 'greedy'}, batches of {count}, {DEVICE.type}"
        check(own.output == peer.output, f"the captions of {name}")
        report(name, "clips/s", own, "transformers' generate", peer)
