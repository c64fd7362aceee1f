"""RUN/.few-shot.npz: the few-shot classifier's predictions and vectors. It can be deleted at any time.

Each part is used only while what it was computed from is the same, which includes the recognizer's digest.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from mfpipe.pipeline import __version__
from mfpipe.pipeline.base.files import write_atomically
from mfpipe.pipeline.results.context import RunContext
from mfpipe.pipeline.results.few_shot.embeddings import TrackVectors, update_track_vectors
from mfpipe.pipeline.results.few_shot.predictions import FewShotPredictions
from mfpipe.pipeline.results.few_shot.projection import Projection
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.source_tracks import fits_in_one_batch

FEW_SHOT_FILE = ".few-shot.npz"
_FORMAT = 2


def write_few_shot_file(results: Results) -> None:
    """Write nothing if the file has these predictions already, or if there are no vectors.

    The vectors of a large survey are computed before it has examples, so that its first fit is fast too.
    """
    context, vectors = results.context, results.track_vectors
    if not vectors and not fits_in_one_batch(context) and not _read_file(context, lambda _: True):
        vectors = update_track_vectors(context, results.corrections, None)
    if not vectors:
        return
    header = {"key": _compute_file_key(context), "revision": results.revision}
    records = {"predictions": results.few_shot, "vectors": vectors, "projection": vectors.projection}
    arrays = {
        f"{record_name}.{name}": value if isinstance(value, np.ndarray) else np.array(json.dumps(value))
        for record_name, record in records.items()
        for name, value in vars(record).items()
        if not isinstance(value, Projection)
    }
    with write_atomically(results.run / FEW_SHOT_FILE) as path:
        np.savez(path, allow_pickle=False, header=np.array(json.dumps(header)), **arrays)


def read_predictions(context: RunContext) -> FewShotPredictions:
    """Return the stored predictions, or none. The caller compares their `key` with the current one."""
    return _read_file(context, lambda read: FewShotPredictions(**read("predictions"))) or FewShotPredictions()


def read_track_vectors(context: RunContext) -> TrackVectors | None:
    return _read_file(context, lambda read: TrackVectors(Projection(**read("projection")), **read("vectors")))


def _read_file[T](context: RunContext, build: Callable[[Callable[[str], dict[str, Any]]], T]) -> T | None:
    def read_fields(record_name: str) -> dict[str, Any]:
        arrays = {name.partition(".")[2]: file[name] for name in file if name.startswith(f"{record_name}.")}
        return {name: array if array.ndim else json.loads(array.item()) for name, array in arrays.items()}

    try:
        with (context.run_directory / FEW_SHOT_FILE).open("rb") as stream, np.load(stream) as file:
            is_valid = json.loads(file["header"].item())["key"] == _compute_file_key(context)
            return build(read_fields) if is_valid else None
    except OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile:
        return None


def _compute_file_key(context: RunContext) -> str:
    """The sources are included because their codes are rows of `context.sources`."""
    sources = context.source_dtype.categories.tolist()
    borrowed = context.borrowed_classifier and context.borrowed_classifier.encoded_embeddings
    values = _FORMAT, __version__, context.model.digest, context.observations_digest, sources, borrowed
    return hashlib.sha256(repr(values).encode()).hexdigest()
