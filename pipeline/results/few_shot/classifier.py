"""An open-set linear classifier for a few examples of each class. It knows nothing of taxa.

A ridge regression, refined on unlabelled vectors, says which class is the most probable one. The similarity
to that class's mean says whether the vector is of any of the classes. Both are calibrated on examples that
are held out by recording.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_RIDGE_PENALTY = 0.7
_FULL_WEIGHT_COUNT, _MAX_CLASS_WEIGHT = 5, 40
"""Classes with at least the first number of examples weigh the same, and at most as the second number."""
_REFINEMENT_STEPS, _REFINEMENT_SCALE, _UNLABELLED_WEIGHT = 3, 12.0, 15.0
"""The pseudo-labels of the unlabelled vectors weigh as this many examples of each class."""
_FOLD_COUNT = 5
_LOGIT_SCALES = np.geomspace(1, 40, 33)
_PRIOR_SPREAD, _SPREAD_PRIOR_WEIGHT, _MEAN_PRIOR_WEIGHT = 0.12, 2, 1
"""The standard deviation of the similarities within a class, and the weights of the priors in examples."""
_SEPARATION, _WINDOW = 2.5, 3.5
"""In standard deviations below a class's held-out examples: the assumed mean of the most similar other
animals, and the range in which the two are told apart."""
_UNRELATED_SIMILARITY, _MIN_SEPARATION, _EXTRA_SEPARATION = 0.05, 1.5, 1.25
"""A class is taken to lie this many standard deviations above the similarity of unrelated animals, or more.
Otherwise a class whose examples have little in common would accept every animal. The extra separation is
divided by the number of classes, since with few of them most animals are of none."""
_KNOWN_PRIOR_WEIGHT, _MAX_KNOWN_FRACTION = 4, 0.95


@dataclass(frozen=True)
class Classifier:
    weights: NDArray[np.float32]
    """Features x classes, giving logits."""
    prototypes: NDArray[np.float32]
    """Features x classes. With `intercepts`, they give the log odds of the class against other animals."""
    intercepts: NDArray[np.float32]

    def predict_probabilities(self, vectors: NDArray) -> NDArray[np.float32]:
        """Return vectors x classes. What a row lacks of 1 is the probability of none of the classes."""
        log_odds = (vectors @ self.prototypes + self.intercepts).clip(-30, 30)
        probabilities = _compute_softmax(vectors @ self.weights)
        return probabilities * (probabilities / (1 + np.exp(-log_odds))).sum(axis=1, keepdims=True)


def fit_classifier(
    vectors: NDArray, classes: NDArray, recordings: NDArray, unlabelled: NDArray
) -> Classifier:
    """`classes` numbers the class of each example from 0. `unlabelled` is a sample of the run's vectors."""
    targets = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    folds, is_held_out = _assign_folds(classes, recordings), targets.sum(axis=0)[classes] > 1
    reliabilities = np.minimum(targets.sum(axis=0) / _FULL_WEIGHT_COUNT, 1)
    outputs, similarities = np.zeros_like(targets), np.zeros(len(classes), np.float32)
    for fold in np.unique(folds[is_held_out]):
        rows = (folds == fold) & is_held_out
        outputs[rows] = vectors[rows] @ _fit_weights(
            vectors[~rows], targets[~rows], reliabilities, unlabelled
        )
        prototypes = _compute_prototypes(vectors[~rows], targets[~rows])
        similarities[rows] = (vectors[rows] @ prototypes * targets[rows]).sum(axis=1)
    scale = _fit_logit_scale(outputs[is_held_out], targets[is_held_out])
    weights = scale * _fit_weights(vectors, targets, reliabilities, unlabelled)

    means, spread = _estimate_similarity_distribution(similarities[is_held_out], targets[is_held_out])
    prototypes = _compute_prototypes(vectors, targets)
    fractions = _estimate_known_fractions(
        (unlabelled @ prototypes - means) / spread, (unlabelled @ weights).argmax(axis=1)
    )
    # The log ratio of two normal densities with one variance is linear.
    intercepts = np.log(fractions / (1 - fractions)) + _SEPARATION * (_SEPARATION / 2 - means / spread)
    return Classifier(weights, prototypes * (_SEPARATION / spread), intercepts.astype(np.float32))


def _compute_softmax(logits: NDArray) -> NDArray:
    from scipy.special import softmax  # Commands that fit nothing do not wait for the import.

    return softmax(logits, axis=-1)


def _assign_folds(classes: NDArray, recordings: NDArray) -> NDArray[np.int64]:
    """A recording is in one fold. Only a class that would then be in one fold is split by example."""
    folds = pd.Series(pd.factorize(recordings, sort=True)[0] % _FOLD_COUNT)
    by_class = folds.groupby(classes)
    return folds.where(by_class.transform("nunique") > 1, by_class.cumcount() % _FOLD_COUNT).to_numpy()


def _compute_prototypes(vectors: NDArray, targets: NDArray) -> NDArray:
    sums = vectors.T @ targets
    return sums / np.linalg.norm(sums, axis=0).clip(min=1e-9)


def _fit_weights(vectors: NDArray, targets: NDArray, reliabilities: NDArray, unlabelled: NDArray) -> NDArray:
    counts = targets.sum(axis=0)
    class_weight = np.clip(counts.mean(), _FULL_WEIGHT_COUNT, _MAX_CLASS_WEIGHT)
    weighted = vectors * (targets @ (class_weight * reliabilities / counts))[:, None]
    covariance = weighted.T @ vectors + _RIDGE_PENALTY * np.eye(vectors.shape[1], dtype=np.float32)
    moments = weighted.T @ (targets - 1 / len(counts))
    weights = np.linalg.solve(covariance, moments)
    for _ in range(_REFINEMENT_STEPS):
        pseudo_labels = _compute_softmax(_REFINEMENT_SCALE * unlabelled @ weights)
        totals = pseudo_labels.sum(axis=0).clip(min=_UNLABELLED_WEIGHT)
        weighted = unlabelled * (pseudo_labels @ (_UNLABELLED_WEIGHT * reliabilities / totals))[:, None]
        weights = np.linalg.solve(
            covariance + weighted.T @ unlabelled, moments + weighted.T @ (pseudo_labels - 1 / len(counts))
        )
    return weights


def _fit_logit_scale(outputs: NDArray, targets: NDArray) -> float:
    """Minimize the class-balanced log loss. As in Platt scaling, half an error is added to the examples."""
    error_rate = 0.5 / (len(targets) + 1)
    smoothed = (1 - error_rate) * targets + error_rate * (1 - targets) / max(targets.shape[1] - 1, 1)
    smoothed /= (targets @ targets.sum(axis=0))[:, None]
    losses = [-(smoothed * np.log(_compute_softmax(s * outputs) + 1e-9)).sum() for s in _LOGIT_SCALES]
    return float(_LOGIT_SCALES[np.argmin(losses)])


def _estimate_similarity_distribution(similarities: NDArray, targets: NDArray) -> tuple[NDArray, float]:
    """Return the mean of each class, shrunk towards the overall one, and the common standard deviation."""
    counts = targets.sum(axis=0)
    sums = similarities @ targets
    residuals = similarities - targets @ (sums / counts.clip(min=1))
    degrees_of_freedom = len(similarities) - np.count_nonzero(counts) + _SPREAD_PRIOR_WEIGHT
    variance = ((residuals**2).sum() + _SPREAD_PRIOR_WEIGHT * _PRIOR_SPREAD**2) / degrees_of_freedom
    means = (sums + _MEAN_PRIOR_WEIGHT * similarities.mean()) / (counts + _MEAN_PRIOR_WEIGHT)
    spread = float(np.sqrt(variance))
    separation = _MIN_SEPARATION + _EXTRA_SEPARATION / len(counts)
    return np.maximum(means, _UNRELATED_SIMILARITY + separation * spread), spread


def _estimate_known_fractions(standard_scores: NDArray, best_classes: NDArray) -> NDArray:
    """For each class, return the fraction of the unlabelled vectors near it that are of it, by EM.

    If there are more of them at low similarities than the held-out examples imply, those are other animals.
    """
    class_count = standard_scores.shape[1]
    scores = standard_scores[np.arange(len(best_classes)), best_classes]
    scores, classes = scores[scores > -_WINDOW], best_classes[scores > -_WINDOW]
    ratios = np.exp(np.minimum(_SEPARATION * (scores + _SEPARATION / 2), 30))
    prior = min(class_count / (class_count + 1), _MAX_KNOWN_FRACTION)
    fractions = np.full(class_count, prior)
    totals = np.bincount(classes, minlength=class_count) + _KNOWN_PRIOR_WEIGHT
    for _ in range(20):
        odds = ratios * (fractions / (1 - fractions))[classes]
        known_counts = np.bincount(classes, odds / (1 + odds), class_count) + _KNOWN_PRIOR_WEIGHT * prior
        fractions = np.minimum(known_counts / totals, _MAX_KNOWN_FRACTION)
    return fractions
