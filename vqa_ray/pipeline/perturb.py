"""Masks a data set's questions, on Ray Data if they are many and need tagging."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from vqa_ray.config import MASK, Mask
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.datasets.files import File
from vqa_ray.errors import UserError
from vqa_ray.evaluation.attributes import attribute_terms
from vqa_ray.evaluation.masks import mask_relations, mask_terms, tagger
from vqa_ray.progress import stage
from vqa_ray.workspace import whole_file

SHARD_QUESTIONS = 2048
# Up to these, this process ends sooner than Ray would.
FEW_QUESTIONS = 16_384


def perturb(path: Path, mask: Mask, attributes: Path | None, out: Path) -> dict[str, Any]:
    """Writes the GQA or VQA questions of `path` to `out`, masked, each with its `question_orig`."""
    if attributes and mask != "attributes":
        raise UserError("--attributes goes with --mask attributes")
    if out.exists() and (out.samefile(path) or (out.stat().st_size and b'"question_orig"' not in out.read_bytes())):
        raise UserError(f"{out} is the input, or no earlier output of perturb; name another file")
    content = File(path).parse(dict[str, Any], "GQA's or VQA's question")
    is_vqa = isinstance(content.get("questions"), list)
    entries = dict(enumerate(content["questions"], 1)) if is_vqa else content
    for name, entry in entries.items():
        if not (isinstance(entry, dict) and isinstance(entry.get("question"), str)):
            raise UserError(f"{path} is not in GQA's or VQA's question layout: entry {name} has no question")
        if len(entry["question"]) > MAX_TEXT_CHARACTERS:
            raise UserError(f"{path}: question {name} is past the limit of {MAX_TEXT_CHARACTERS} characters")
    if not entries:
        raise UserError(f"{path} holds no questions")

    terms = attribute_terms(attributes, [] if is_vqa else [File(path)]) if mask == "attributes" else None
    copies = mask_questions((entry["question"] for entry in entries.values()), terms)
    changed = words = 0
    for entry in entries.values():
        question = entry["question"]
        entry["question"], entry["question_orig"] = copies[question], entry.get("question_orig", question)
        changed, words = changed + (copies[question] != question), words + copies[question].count(MASK)
    with whole_file(out.resolve(), like=out) as file:
        file.write(json.dumps(content).encode())
    counts = {"questions": len(entries), "changed": changed, "masked_words": words}
    return {"out": str(out), "mask": mask} | counts | ({"attributes": len(terms)} if terms else {})


def mask_questions(questions: Iterable[str], terms: set[str] | None) -> dict[str, str]:
    """The masked copy of each question: of those attribute `terms`, or with none, of its relations."""
    distinct = list(dict.fromkeys(questions))
    if terms:
        return dict(zip(distinct, mask_terms(distinct, terms), strict=True))
    tagger()  # A missing model is an error before Ray starts.
    starts = range(0, len(distinct), SHARD_QUESTIONS)
    shards = [pa.table({"question": distinct[start : start + SHARD_QUESTIONS]}) for start in starts]
    copies: dict[str, str] = {}
    with stage("mask relations", len(distinct)) as bar:
        for shard in map(_mask_shard, shards) if len(distinct) <= FEW_QUESTIONS else _on_cluster(shards):
            copies.update(zip(shard["question"].to_pylist(), shard["masked"].to_pylist(), strict=True))
            bar.show(len(copies))
    return copies


def _on_cluster(shards: list[pa.Table]) -> Iterator[pa.Table]:
    from vqa_ray.pipeline.cluster import Cluster
    from vqa_ray.pipeline.mapping import map_shards

    with Cluster("cpu") as cluster:
        yield from map_shards("masking", shards, cluster.hardware, _mask_shard)


def _mask_shard(shard: pa.Table, gpu: bool = False) -> pa.Table:
    return shard.append_column("masked", pa.array(mask_relations(shard["question"].to_pylist()), pa.string()))
