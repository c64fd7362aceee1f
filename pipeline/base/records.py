"""The records that are passed between stages."""

import operator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
UNKNOWN = "unknown"
BOX_COLUMNS = ["x1", "y1", "x2", "y2"]

Image = NDArray[np.uint8]
"""An upright image: height x width x 3, RGB."""

Lineage = tuple[str, ...]
"""One name for each of RANKS; blank where the rank is unknown or below the taxon."""


@dataclass(frozen=True)
class Frame:
    index: int
    time_s: float
    image: Image


@dataclass(frozen=True)
class NamingRule:
    """The thresholds of taxon assignment. A recognizer calibrates its own on validation recordings."""

    threshold: float = 0.8
    """The probability that the reported taxon must reach."""
    doubt_novelty: float | None = None
    """Above this novelty, the animal may be a relative that was never trained."""
    unknown_novelty: float | None = None
    """Above this novelty, the animal is out of distribution."""
    doubt_rank: str | None = None
    """The deepest rank that is reported above `doubt_novelty`. None means four ranks above the label."""


@dataclass(frozen=True)
class ModelInfo:
    """What a run records about a model, so that results can be derived without loading it again."""

    name: str
    digest: str
    """Changes whenever the model's predictions can; a SHA-256 of its files."""
    labels: tuple[str, ...]
    lineages: dict[str, Lineage] = field(default_factory=dict)
    default_conf: float = 0.25
    """Detectors: the default confidence threshold."""
    naming: NamingRule = NamingRule()
    spec: str = field(default="", compare=False)
    """The name, absolute path or URL that loads the model. Empty for a model that was built in code."""
    requires_species_admission: bool = False
    """True for a shipped model: it reports a species only where the survey admits that species."""
    # Not serialized when empty, so that the digests of stored runs do not change.
    admitted_labels: tuple[str, ...] = field(default=(), metadata={"exclude_if": operator.not_})
    """The labels that a user trained into a shipped model. They need no admission by the survey."""


@dataclass(frozen=True)
class Recognition:
    """A recognizer's output: one row for each box, in the order of frames and then boxes."""

    scores: NDArray[np.float32]
    """Probabilities over `ModelInfo.labels`; each row sums to 1."""
    embeddings: NDArray[np.float32] | None = None
    """Unit vectors; similar animals have a high cosine similarity."""
    novelty: NDArray[np.float32] | None = None
    """The out-of-distribution score; see NamingRule."""
