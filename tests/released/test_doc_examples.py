"""Run each Python example of the docs, and of release 0.1.0, with the fixture models as `starter`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from released.tiny_backbone import BACKBONE_NAME, FIXTURES

from mfpipe.pipeline.models import registry
from mfpipe.pipeline.workflows import train as train_module

ROOT = Path(__file__).resolve().parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), FIXTURES / "released_examples.md"]
EXAMPLES = {
    page.relative_to(ROOT).as_posix(): PYTHON_BLOCK.findall(page.read_text("utf-8")) for page in PAGES
}
STARTERS = {"detector": FIXTURES / "models" / "dino-yolo", "recognizer": FIXTURES / "models" / "matanet"}
TINY_TRAINING = {"backbone": BACKBONE_NAME, "frozen_blocks": 1, "views.size": 28, "optimizer.epochs": 1}


def write_annotations(image_count=6):
    boxes = json.loads((FIXTURES / "model_outputs.json").read_bytes())["boxes"]
    labels = json.loads((STARTERS["recognizer"] / "model.json").read_bytes())["labels"]
    images, annotations = [], []
    for index in range(image_count):
        shutil.copy(FIXTURES / "image.png", f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "width": 160, "height": 120})
        for category_id, (x1, y1, x2, y2) in enumerate(boxes):
            box = {"image_id": index, "category_id": category_id, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            annotations.append({"id": len(annotations), **box})
    categories = [{"id": index, "name": label} for index, label in enumerate(labels)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    Path("annotations.json").write_text(json.dumps(coco))


@pytest.fixture
def example_directory(tmp_path, monkeypatch, torch_backend):
    """The working directory, with every file that an example reads."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "media", "survey")
    shutil.copytree(FIXTURES / "run", "runs/reef")
    shutil.copytree(STARTERS["recognizer"], "runs/m4")
    shutil.copy(FIXTURES / "image.png", "frame.png")
    Path("corrections.csv").write_text("source,track_id,taxon\nb.mp4,1,Amphiprion clarkii\n")
    Path("boxes.csv").write_text("source,frame,x1,y1,x2,y2,taxon\nb.mp4,2,10,10,30,26,Amphiprion clarkii\n")
    write_annotations()

    def resolve_model_path(role, spec, resolve=registry.resolve_model_path):
        return STARTERS[role] if spec == "starter" else resolve(role, spec)

    def train_tiny_model(role, gt, train=train_module.train, **options):
        changes = TINY_TRAINING if "preset" in options else {"initial_model": str(STARTERS[role])}
        return train(role, gt, changes=changes, **options)

    monkeypatch.setattr(registry, "resolve_model_path", resolve_model_path)
    monkeypatch.setattr(train_module, "train", train_tiny_model)
    monkeypatch.setattr("builtins.input", lambda prompt: "")


@pytest.mark.parametrize("page", [page for page, examples in EXAMPLES.items() if examples])
def test_python_examples_run(page, example_directory):
    namespace = {}
    for index, example in enumerate(EXAMPLES[page], 1):
        exec(compile(example, f"{page}, example {index}", "exec"), namespace)


def test_released_examples_are_found():
    assert len(EXAMPLES["tests/released/fixtures/released_examples.md"]) == 6
