"""Reducing a recognizer's embeddings to the directions in which the animals of one run differ."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

COMPONENT_COUNT = 95
_OFFSET = 0.15
"""A constant coordinate. Without it, a taxon that makes up nearly all of a run would have no direction."""


@dataclass(frozen=True)
class Projection:
    mean: NDArray[np.float32]
    components: NDArray[np.float32]
    """Embedding size x components."""

    def transform(self, embeddings: NDArray) -> NDArray[np.float32]:
        """Return vectors of length 1, less the part of each that lies outside the components."""
        centred = np.subtract(embeddings, self.mean, dtype=np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred) + _OFFSET**2)
        offsets = np.full(len(centred), _OFFSET, np.float32)
        return np.column_stack([centred @ self.components, offsets]) / lengths[:, None]


def fit_projection(embeddings: NDArray) -> Projection:
    """The components are not whitened, which would amplify noise that a few examples cannot average out."""
    mean = embeddings.mean(axis=0, dtype=np.float32)
    centred = embeddings - mean
    variances, directions = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    components = directions[:, variances > 1e-6 * variances[-1]][:, ::-1][:, :COMPONENT_COUNT]
    return Projection(mean, components.astype(np.float32))
