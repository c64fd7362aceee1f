"""A few-shot classifier as another run lends it: its examples, on which the borrowing run fits its own."""

import base64
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import Lineage

BOXES_PER_EXAMPLE = 2


@dataclass(frozen=True)
class BorrowedClassifier:
    """The field names are keys in `run.sqlite`."""

    run: str
    """The directory of the lending run. It is not read again."""
    recognizer_digest: str
    revision: int
    """That of the lending run's corrections."""
    lineages: dict[str, Lineage]
    examples: tuple[tuple[str, str, str], ...] = field(repr=False)
    """The taxon, the recognizer's predicted taxon and the recording of each example."""
    encoded_embeddings: str = field(repr=False)

    def decode_embeddings(self) -> NDArray[np.float16]:
        """Return examples x BOXES_PER_EXAMPLE x embedding size."""
        values = np.frombuffer(base64.b64decode(self.encoded_embeddings), "<f2")
        return values.reshape(len(self.examples), BOXES_PER_EXAMPLE, -1)


def encode_embeddings(embeddings: NDArray) -> str:
    return base64.b64encode(embeddings.astype("<f2").tobytes()).decode()
