"""The report's methods paragraph, which describes how a run's counts were produced."""

from mfpipe.pipeline import __version__
from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.base.text import format_count
from mfpipe.pipeline.media.sampling import MIN_ADAPTIVE_DURATION_S
from mfpipe.pipeline.results import filtering
from mfpipe.pipeline.results.effort import GIVEN, STABLE
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.schemas import FEW_SHOT_REASONS, Reason
from mfpipe.pipeline.store.correction_records import ANNOTATE
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL

_AUDIT_NAMES = {
    "detection_recall": "detection recall",
    "detection_precision": "detection precision",
    "classification_accuracy": "classification accuracy",
}


def format_methods_paragraph(results: Results) -> str:
    return " ".join(
        [
            f"Footage was analysed with mfpipe {__version__}.",
            *_describe_detection(results),
            *_describe_classification(results),
            *_describe_few_shot_classifier(results),
            *_describe_counting(results),
            *_describe_review(results),
            *_describe_audit(results),
        ]
    )


def _format_model(info: ModelInfo) -> str:
    return f"{info.name} (SHA-256 {info.digest[:12]})"


def _describe_detection(results: Results) -> list[str]:
    settings, detector = results.setup.settings, results.setup.detector_info
    if settings.boxes_given:
        threshold_text = f", without those below a confidence of {results.conf:g}" if results.conf else ""
        return [f"Boxes were taken from {detector.name}{threshold_text}."]
    sampling = f"sampled at {settings.fps:g} frames a second" if settings.fps else "analysed at every frame"
    if settings.adaptive:
        sampling = (
            f"sampled at {settings.fps:g} frames a second while the camera moved or a count was among its "
            "recent highest, at 1 while anything else moved, and otherwise every 5 seconds; files of "
            f"under {MIN_ADAPTIVE_DURATION_S} seconds were sampled at the full rate throughout"
        )
    exception = ""
    if results.setup.recognizer_info:
        exception = f", unless its label had a probability of {filtering.MIN_SINGLE_FRAME_SCORE:g}"
    return [
        *([f"Video was {sampling}."] if (results.sources["kind"] == "video").any() else []),
        f"Animals were detected with {_format_model(detector)} at a confidence of {results.conf:g} or more, "
        "and linked into tracks.",
        f"A second box on one animal (overlap of IoU {filtering.DUPLICATE_IOU:g}, or nested) was dropped, "
        f"as was a sighting in a single video frame with a confidence below "
        f"{filtering.MIN_SINGLE_FRAME_CONFIDENCE:g}{exception}.",
    ]


def _describe_classification(results: Results) -> list[str]:
    recognizer, survey = results.setup.recognizer_info, results.survey
    if recognizer:
        threshold = results.context.get_naming_rule().threshold
        pooled_boxes = "all boxes" if results.setup.settings.per_box else "its best boxes"
        sentences = [
            f"Each track was identified by {_format_model(recognizer)}, which knows {len(recognizer.labels)} "
            f"classes, from the mean scores of {pooled_boxes}. It was reported as the deepest taxon whose "
            f"probability reached {threshold:.2f}, and as unknown if none did."
        ]
        if recognizer.naming.doubt_novelty is not None or recognizer.naming.unknown_novelty is not None:
            sentences.append("Animals unlike the training data were given a higher taxon or left unknown.")
    else:
        sentences = ["Names are the boxes' own labels; no recognizer was used."]
    if results.context.model.requires_species_admission:
        sentences.append(
            "A species was reported only if it was on the site's species list or a person had verified a "
            "track of it; otherwise a higher taxon was reported."
            + (
                " Species that the model was trained on for this site needed neither."
                if results.context.model.admitted_labels
                else ""
            )
        )
    if survey.species_list:
        sentences.append(f"Taxa were limited by a site list of {len(survey.species_list):,} names.")
    tracks = results.track_table
    is_counted, rejected_count = tracks["excluded"].isna(), (tracks["correction"] == "reject").sum()
    verified_count = (is_counted & tracks["correction"].notna()).sum()
    if verified_count or rejected_count:
        return [
            *sentences,
            f"A person verified {verified_count:,} of {is_counted.sum():,} tracks and rejected "
            f"{rejected_count:,} more.",
        ]
    return [*sentences, "No track was verified in review."]


def _describe_few_shot_classifier(results: Results) -> list[str]:
    tracks, few_shot = results.track_table, results.few_shot
    tracks = tracks.loc[tracks["reason"].isin(FEW_SHOT_REASONS), ["reason", "excluded", "taxon"]]
    if tracks.empty:
        return []
    examples = format_count(sum(few_shot.example_counts.values()), "reviewed track")
    origin = f", {few_shot.borrowed_count:,} of them from an earlier run," if few_shot.borrowed_count else ""
    is_counted, is_doubtful = tracks["excluded"].isna(), tracks["reason"] == Reason.FEW_SHOT_DOUBTFUL
    names = sorted(tracks.loc[is_counted & ~is_doubtful, "taxon"].unique())
    object_count = (tracks["taxon"] == NOT_AN_ANIMAL).sum()
    return [
        f"A linear classifier was fitted on the embeddings of {examples}{origin} and calibrated by "
        f"cross-validation. It named {format_count((is_counted & ~is_doubtful).sum(), 'unverified track')}"
        + (f" as {', '.join(names)}" if names else "")
        + f", and was in doubt about {(is_counted & is_doubtful).sum():,}, which kept a higher taxon or none"
        + (f"; it excluded {object_count:,} more as not animals." if object_count else ".")
    ]


def _describe_review(results: Results) -> list[str]:
    records, sentences = results.corrections.table, []
    if frame_count := ((records["kind"] == ANNOTATE) & records["current_source"].notna()).sum():
        max_n, is_final = results.counts["max_n"].fillna(0), results.counts["is_final"]
        item_count = results.review_progress["item_count"].sum()
        sentences.append(
            f"A person marked every animal in {format_count(frame_count, 'frame')}. Of the "
            f"{(max_n > 0).sum():,} MaxN values above 0, {(is_final & (max_n > 0)).sum():,} are final, which "
            "means that they were counted on such a frame and that no item of the review queue bears on them"
            + (f"; the queue has {format_count(item_count, 'item')} left." if item_count else ".")
        )
    if reviewers := results.reviewers:
        names = " and ".join(filter(None, [", ".join(reviewers[:-1]), reviewers[-1]]))
        sentences.append(f"The review was done by {names}.")
    return sentences


def _describe_audit(results: Results) -> list[str]:
    metrics = results.audit.dropna(subset="estimate")
    if metrics.empty:
        return []
    estimates = (
        f"{_AUDIT_NAMES[row.metric]} was {row.estimate:.2f} ({row.ci_lower:.2f} to {row.ci_upper:.2f})"
        for row in metrics.itertuples()
    )
    return [
        f"In an audit of {format_count(metrics['sample_count'].iat[0], 'frame')} drawn at random, the "
        f"unreviewed {', '.join(estimates)}; these are 95% intervals with the frame as the sampling unit."
    ]


def _describe_counting(results: Results) -> list[str]:
    periods = results.deployments["period"].value_counts()
    frames = "the annotated frames only" if results.setup.settings.boxes_given else "all sampled frames"
    if results.setup.settings.adaptive:
        frames += ", each weighted by the time that it stands for"
    sentences = [
        "MaxN is the most individuals of a taxon in one frame of a deployment, counted again frame by frame "
        f"at each higher rank; MeanCount is the mean over {frames}."
    ]
    if GIVEN in periods:
        sentences.append(
            f"Counts were limited to a given analysis period in {format_count(periods[GIVEN], 'deployment')}."
        )
    if STABLE in periods:
        sentences.append(
            f"In {format_count(periods[STABLE], 'deployment')}, footage in which the camera was being "
            "set or hauled was found from the camera's motion and left out."
        )
    return sentences
