"""Masks a data set's questions, on Ray Data if they are many and need tagging."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from msgspec import DecodeError, Meta, Raw, json

from vqa_ray.config import MASK, Mask
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.datasets.files import Layout, annotation_files
from vqa_ray.errors import UserError, some
from vqa_ray.evaluation.attributes import attribute_terms
from vqa_ray.evaluation.masks import mask_relations, mask_terms, tagger
from vqa_ray.progress import stage
from vqa_ray.storage import Place
from vqa_ray.storage.files import whole_file

SHARD_QUESTIONS = 2048
# Up to these, this process ends sooner than Ray would.
FEW_QUESTIONS = 16_384


class Asked(Layout):
    question: Annotated[str, Meta(max_length=MAX_TEXT_CHARACTERS)]
    question_orig: str | None = None


def perturb(path: Place, mask: Mask, attributes: Place | None, out: Place) -> dict[str, Any]:
    """Writes the GQA or VQA questions of `path` to `out`, masked, each with its `question_orig`."""
    if attributes and mask != "attributes":
        raise UserError("--attributes goes with --mask attributes")
    if out.suffix in (".gz", ".zip"):
        raise UserError(f"{out} would hold plain JSON; end its name in .json")
    if out.exists() and (_is_same(out, path) or (out.stat().st_size and b'"question_orig"' not in out.read_bytes())):
        raise UserError(f"{out} is the input, or no earlier output of perturb; name another file")
    if len(files := annotation_files(path, ".json")) != 1:
        raise UserError(
            f"{path} holds {some(file.name.name for file in files) or 'no JSON'}; name one file of questions"
        )
    # As raw bytes, the other fields stay as they are and cost little memory.
    content = files[0].parse(dict[str, Raw], "GQA's or VQA's question")
    is_vqa = "questions" in content
    entries = dict(enumerate(_decoded(path, "questions", content["questions"], list[Raw]))) if is_vqa else content
    if not (asked := [_decoded(path, name, entry, Asked) for name, entry in entries.items()]):
        raise UserError(f"{path} holds no questions")

    terms = attribute_terms(attributes, [] if is_vqa else files) if mask == "attributes" else None
    copies = mask_questions((entry.question for entry in asked), terms)
    changes = (
        {"question": copies[entry.question], "question_orig": entry.question_orig or entry.question} for entry in asked
    )
    masked = [
        Raw(json.encode(json.decode(entry, type=dict[str, Raw]) | change))
        for entry, change in zip(entries.values(), changes, strict=True)
    ]
    with whole_file(out.resolve(), like=out) as file:
        file.write(json.encode(content | {"questions": masked} if is_vqa else dict(zip(content, masked, strict=True))))
    counts = {
        "questions": len(asked),
        "changed": sum(copies[entry.question] != entry.question for entry in asked),
        "masked_words": sum(copies[entry.question].count(MASK) for entry in asked),
    }
    return {"out": str(out), "mask": mask} | counts | ({"attributes": len(terms)} if terms else {})


def _is_same(one: Place, other: Place) -> bool:
    return one.samefile(other) if isinstance(one, Path) and isinstance(other, Path) else one == other


def _decoded[T](path: Place, name: object, entry: Raw, layout: type[T]) -> T:
    try:
        return json.decode(entry, type=layout)
    except DecodeError as error:
        raise UserError(f"{path} is not in GQA's or VQA's question layout: entry {name}: {error}") from error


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
