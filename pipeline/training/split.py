"""Choosing whole recordings for validation, since frames of one recording are near duplicates."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.evaluation.ground_truth import resolve_recordings
from mfpipe.pipeline.models.manifest import Role
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL

VALIDATION_FRACTION = 0.2
TUNING_VALIDATION_FRACTION = 0.3
"""Larger, because a site has few annotations to compare on, and the model is refitted on them afterwards."""
_ATTEMPT_COUNT = 300


def split_data(
    data: Annotations,
    role: Role,
    requested: Collection[str] | None,
    bursts: Mapping[str, str],
    seen_recordings: Collection[str] | None = None,
) -> tuple[Annotations, set[str]]:
    """The data and its validation recordings, which are `requested` or else chosen here.

    `bursts` maps recordings to a common name if they must stay on one side. `seen_recordings` is given for a
    model that is continued: those that it was trained on are held out only if there is no other choice.
    """

    def get_burst(recording: str) -> str:
        return bursts.get(recording, recording)

    def expand_bursts(names: Collection[str]) -> set[str]:
        return {*names, *(recording for recording, burst in bursts.items() if burst in names)}

    if requested is not None:
        recordings = expand_bursts(
            set(map(get_burst, resolve_named_recordings(data, requested, "--held-out")))
        )
        if data.boxes["group"].isin(recordings).all():
            raise UsageError("--held-out leaves no boxes to train on.")
        return data, recordings
    boxes = data.boxes.assign(group=data.boxes["group"].map(get_burst))
    fraction = VALIDATION_FRACTION if seen_recordings is None else TUNING_VALIDATION_FRACTION
    if role == "detector" and seen_recordings is not None:
        boxes = boxes[boxes["label"] != NOT_AN_ANIMAL].assign(label="")  # It is validated without labels.
    for excluded in dict.fromkeys([frozenset(map(get_burst, seen_recordings or ())), frozenset()]):
        if recordings := choose_validation_recordings(boxes, fraction=fraction, excluded=excluded):
            return data, expand_bursts(recordings)
    if role == "detector":
        return data, set()
    moved, recordings = split_off_single_recording_labels(boxes)
    groups = data.boxes["group"].where(moved["group"] == boxes["group"], moved["group"])
    warning = "Labels that occur in one recording only are trained on even where that recording is held out."
    data = replace(
        data, boxes=data.boxes.assign(group=groups), notes=data.notes + [warning] * bool(recordings)
    )
    return data, expand_bursts(recordings)


def resolve_named_recordings(data: Annotations, names: Collection[str], option: str) -> set[str]:
    """An unknown name is an error, since the intended recording would be trained on."""
    return resolve_recordings(names, data.frames["group"], option) if any(map(str.strip, names)) else set()


def choose_validation_recordings(
    boxes: pd.DataFrame, seed: int = 0, fraction: float = VALIDATION_FRACTION, excluded: Collection[str] = ()
) -> set[str]:
    """Recordings outside `excluded` with about `fraction` of each class, leaving all in training.

    The result is empty if there is no such choice.
    """
    counts = pd.crosstab(boxes["group"], boxes["label"])
    table = counts.to_numpy()
    totals = table.sum(axis=0)
    candidates = np.flatnonzero(~counts.index.isin(list(excluded)))
    if not len(candidates):
        return set()
    rng = np.random.default_rng(seed)
    best_rows, min_error = np.array([], int), np.inf
    for _ in range(_ATTEMPT_COUNT):
        order = rng.permutation(candidates)
        cumulative = table[order].cumsum(axis=0)
        fractions, total_fractions = cumulative / totals, cumulative.sum(axis=1) / totals.sum()
        errors = ((fractions - fraction) ** 2).mean(axis=1)
        errors += (total_fractions - fraction) ** 2
        errors[(fractions == 1).any(axis=1)] = np.inf
        last_index = int(errors.argmin())
        if errors[last_index] < min_error:
            best_rows, min_error = order[: last_index + 1], errors[last_index]
    return set(counts.index[best_rows])


def split_off_single_recording_labels(boxes: pd.DataFrame) -> tuple[pd.DataFrame, set[str]]:
    """For data in which every recording is the only source of some label: those boxes always train."""
    is_single = boxes.groupby("label")["group"].transform("nunique") == 1
    recordings = choose_validation_recordings(boxes[~is_single]) if not is_single.all() else set()
    is_moved = is_single & boxes["group"].isin(recordings)
    groups = boxes["group"].mask(is_moved, boxes["group"] + " (single-recording labels)")
    return boxes.assign(group=groups), recordings
