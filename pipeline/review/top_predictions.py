"""The recognizer's most probable taxa for a stored track, or for a box that was just drawn."""

from dataclasses import dataclass
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.protocols import Recognizer
from mfpipe.pipeline.base.records import Image, ModelInfo
from mfpipe.pipeline.models.registry import load_recognizer
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.schemas import FEW_SHOT_REASONS
from mfpipe.pipeline.results.species import match_species
from mfpipe.pipeline.results.taxon_assignment import TaxonAssigner, assign_taxa
from mfpipe.pipeline.results.track_scores import load_track_scores
from mfpipe.pipeline.taxonomy.tree import Taxonomy

MAX_PREDICTIONS = 5
_MIN_SCORE = 0.005


@dataclass(frozen=True)
class Prediction:
    taxon: str
    score: float


@dataclass(frozen=True)
class BoxPrediction:
    """The taxon that a track with a drawn box's scores would get. If it is blank, `message` says why."""

    taxon: str = ""
    predictions: tuple[Prediction, ...] = ()
    message: str = ""


class Predictor:
    def __init__(self, results: Results, recognizer: Recognizer | None, compute: Compute | None) -> None:
        """Without `recognizer`, the run's own is loaded when the first box is drawn."""
        self._info, self._taxonomy = results.setup.recognizer_info, results.taxonomy
        self._recognizer, self._compute = recognizer, compute
        self._lock = Lock()

    def predict_track(self, results: Results, source: str, track_id: int) -> tuple[Prediction, ...]:
        """The few-shot classifier's label comes first, if the track has one."""
        if self._info is None:
            return ()
        pooled = load_track_scores(results, [source])
        is_track = results.tables.tracks["track_id"].to_numpy()[pooled.track_indices] == track_id
        for scores in pooled.scores[is_track]:
            predictions = _select_top_predictions(scores, self._info, self._taxonomy)
            track = results.track_table.iloc[pooled.track_indices[is_track][0]]
            if track["reason"] not in FEW_SHOT_REASONS:
                return predictions
            others = [item for item in predictions if item.taxon != track["label"]]
            return Prediction(track["label"], float(track["score"])), *others[: MAX_PREDICTIONS - 1]
        return ()

    def predict_box(self, image: Image, box: NDArray, results: Results) -> BoxPrediction:
        import supervision as sv

        spec = self._info.spec if self._info else ""
        if not (self._recognizer or spec):
            return BoxPrediction(message="This run has no recognizer to ask.")
        try:
            with self._lock:
                self._recognizer = recognizer = self._recognizer or load_recognizer(spec, self._compute)
                recognition = recognizer.recognize([(image, sv.Detections(box[None]))])
        except Exception as error:  # Whatever a model's libraries raise, the reviewer can still name the box.
            return BoxPrediction(message=f"The recognizer cannot be used ({error}).")
        info, species_list = recognizer.info, results.survey.species_list
        taxonomy, rule = Taxonomy(info.lineages) | results.taxonomy, results.context.get_naming_rule(info)
        site = match_species(species_list, info.labels, taxonomy)
        assigner = TaxonAssigner(info, taxonomy, site, species_list, results.assigner.verified_taxa)
        row = assign_taxa(
            recognition.scores, info.labels, taxonomy, rule, recognition.novelty, assigner
        ).iloc[0]
        return BoxPrediction(
            row["taxon"], _select_top_predictions(recognition.scores[0], info, taxonomy), row["reason"]
        )


def _select_top_predictions(scores: NDArray, model: ModelInfo, taxonomy: Taxonomy) -> tuple[Prediction, ...]:
    indices = [index for index in np.argsort(-scores)[:MAX_PREDICTIONS] if scores[index] >= _MIN_SCORE]
    return tuple(
        Prediction(taxonomy.get_taxon(model.labels[index]), float(scores[index])) for index in indices
    )
