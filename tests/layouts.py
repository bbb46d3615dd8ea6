"""Drawn scenes and their questions, saved in the layouts of VQA, GQA and COCO."""

import json
import shutil
from collections import defaultdict
from zipfile import ZipFile

from vqa_ray.datasets import daquar
from vqa_ray.datasets.shapes import COLOURS, SHAPES

SUBSETS = {0: "test2015", 1: "val2015"}


def scenes(drawn):
    """Each subset's images by number, each with its questions and answers."""
    subsets = defaultdict(lambda: defaultdict(list))
    for example in daquar.read(drawn):
        number = int(example.media.removeprefix("image"))
        subsets[SUBSETS.get(number % 6, "train2015")][number].append((example.question, example.references[0]))
    return subsets


def annotation(question_id, image_id, answers, answer_type="other", question_type="what"):
    people = [{"answer": text, "answer_confidence": "yes", "answer_id": n} for n, text in enumerate(answers, 1)]
    types = {"answer_type": answer_type, "question_type": question_type, "multiple_choice_answer": answers[0]}
    return {"question_id": question_id, "image_id": image_id, "answers": people} | types


def write_abstract_scenes(drawn, folder):
    """As VQA v1 publishes them: zips of questions, answers and captions, and a folder of PNGs for each subset."""
    (folder / "labels").mkdir(parents=True)
    for subset, images in scenes(drawn).items():
        (pictures := folder / "images" / f"scene_img_abstract_v002_{subset}").mkdir(parents=True)
        questions, choices, annotations, captions = [], [], [], []
        for image, pairs in images.items():
            shutil.copy(drawn / "images" / f"image{image}.jpg", pictures / f"abstract_v002_{subset}_{image:012}.png")
            for place, (question, answer) in enumerate(pairs):
                questions.append({"question_id": 10 * image + place, "image_id": image, "question": question})
                wrong = [*COLOURS, *SHAPES, *(f"thing {n}" for n in range((image + place) % 12))]
                choices.append(questions[-1] | {"multiple_choices": wrong[image % 3 :] + wrong[: image % 3]})
                annotations.append(annotation(10 * image + place, image, [answer] * 10, question_type=question[:11]))
            captions.append({"image_id": image, "caption": f"left {pairs[1][1]} {pairs[0][1]}"})
        header, name = {"data_type": "abstract_v002", "data_subtype": subset}, f"abstract_v002_{subset}"
        files = {
            f"OpenEnded_{name}_questions.json": header | {"questions": questions},
            f"MultipleChoice_{name}_questions.json": header | {"questions": choices},
        }
        if subset != "test2015":
            files[f"{name}_annotations.json"] = header | {"annotations": annotations}
            files[f"captions_{name}.json"] = {"annotations": captions}
        for file, content in files.items():
            with ZipFile(folder / "labels" / f"{file.split('_')[0]}_{subset}.zip", "w") as archive:
                archive.writestr(file, json.dumps(content))


def gqa_question(question, answer=None, image="n1", structural="query", entailed=(), semantic=()):
    asked = {"question": question, "imageId": image, "isBalanced": True}
    known = {"answer": answer, "entailed": list(entailed), "types": {"structural": structural, "semantic": "attr"}}
    steps = [{"operation": operation, "argument": argument, "dependencies": []} for operation, argument in semantic]
    return asked | (known | {"semantic": steps} if answer else {})


def write_gqa(drawn, folder):
    folder.mkdir(parents=True)
    for subset, images in scenes(drawn).items():
        questions = {
            f"0{image}{place}": gqa_question(
                question, answer, f"image{image}", entailed=[f"0{image}{place ^ 1}"], semantic=[("filter", "circle")]
            )
            for image, pairs in images.items()
            for place, (question, answer) in enumerate(pairs)
        }
        split = subset.removesuffix("2015").replace("test", "testdev")
        (folder / f"{split}_balanced_questions.json").write_text(json.dumps(questions))
        (folder / f"{split}_all_questions.json").write_text("never read")


def write_coco(drawn, folder):
    """Captions and instances of the drawn images, whose categories are such as `red circle`."""
    things = defaultdict(list)
    for example in daquar.read(drawn):
        if example.question.startswith("what colour"):
            things[example.media].append(f"{example.references[0]} {example.question.split()[4]}")
    images = [{"id": number, "file_name": f"{name}.jpg"} for number, name in enumerate(things)]
    names = [f"{colour} {shape}" for colour in COLOURS for shape in SHAPES]
    captions, instances = [], []
    for number, (left, right) in enumerate(things.values()):
        texts = f"A {left} beside a {right}.", f"There is a {right} and a {left}"
        captions += [{"image_id": number, "caption": text} for text in texts]
        instances += [{"image_id": number, "category_id": names.index(name)} for name in (left, right)]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    folder.mkdir()
    (folder / "captions_val.json").write_text(json.dumps({"images": images, "annotations": captions}))
    listed = {"images": images, "annotations": instances, "categories": categories}
    (folder / "instances_val.json").write_text(json.dumps(listed))
