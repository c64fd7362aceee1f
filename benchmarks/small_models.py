"""Train an M4 and a TSVT that are small enough for two cores, and check the M4 in int8.

python benchmarks/small_models.py DATA OUT

Both take the `quick` preset's backbone and recipe, for six minutes, without the validation recordings.
`agreement.py` checks them at other precisions.
"""

from pathlib import Path

from public_data import load_fishclef
from splits import FISHCLEF_VALIDATION
from steps import Step, run_steps

from mfpipe.pipeline import quantize, train

CHANGES = {
    "m4": {"views.scales": [3, 5], "views.full_frame": True, "loss.auxiliary": "level_wise"},
    "tsvt": {"architecture": "tsvt", "views.size": 168},
}


def create_training_step(changes: dict) -> Step:
    return lambda data, out: train(
        "recognizer",
        load_fishclef(data, "training_set"),
        preset="quick",
        changes=changes | {"optimizer.batch": 8},
        held_out=(),
        exclude=FISHCLEF_VALIDATION,
        minutes=6,
        out=out,
    )


def quantize_m4(data: Path, out: Path) -> None:
    print(quantize(out.with_name("m4"), load_fishclef(data, "training_set"), out=out))


if __name__ == "__main__":
    steps = {name: create_training_step(changes) for name, changes in CHANGES.items()}
    run_steps(__doc__, steps | {"m4-int8": quantize_m4})
