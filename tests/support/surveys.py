"""Small runs for the tests of results, written track by track."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from support.fakes import LABELS, LINEAGES, RED, BlobDetector, BlobRecognizer

from mfpipe.pipeline.base.records import Recognition
from mfpipe.pipeline.results.lineages import infer_lineage
from mfpipe.pipeline.store.correction_records import FIRST_DRAWN_TRACK, Correction
from mfpipe.pipeline.store.records import (
    BOX_ROW,
    FRAME_ROW,
    RunSettings,
    RunSetup,
    Segment,
    SourceEntry,
    SourceOutcome,
)
from mfpipe.pipeline.store.run_store import RunStore


@dataclass
class Track:
    """A stationary animal. Without `box`, each track of a clip gets its own position."""

    frames: range | list
    label: str = RED
    conf: float = 0.9
    box: tuple | None = None
    scores: list | None = None
    """One row for the track, or one for each frame."""
    novelty: float = 0.0
    id: int | None = None
    embedding: list | None = None
    """By default the scores."""


@dataclass
class Clip:
    tracks: list = field(default_factory=list)
    n_frames: int = 10
    fps: float = 5.0
    status: str = "ok"
    motion: object = 0.0
    processed: list | None = None
    digest: str = ""


def create_run(
    run_directory, clips, labels=LABELS, recognizer=True, media=None, requires_admission=False, **settings
):
    """Create a run of {source: Clip}, with tracks numbered from 1, replacing any store in `run_directory`."""
    lineages = {label: LINEAGES[label] for label in labels if label in LINEAGES}
    detector = replace(BlobDetector().info, labels=tuple(labels), lineages=lineages)
    recognizer_info = BlobRecognizer(labels=labels).info if recognizer else None
    if requires_admission:
        detector = replace(detector, requires_species_admission=True)
        recognizer_info = recognizer_info and replace(recognizer_info, requires_species_admission=True)
    setup = RunSetup(RunSettings(**settings), detector, recognizer_info)
    with RunStore.create(run_directory, setup) as store, store.transaction():
        for source, clip in clips.items():
            _add_source(store, source, clip, (media or run_directory.parent / "media") / source)
    return run_directory


def draw_box(corrector, source, frame, box, taxon):
    """Save a drawn box, as version 0.1.0 did. Review now saves frame annotations, but still reads these."""
    results, store = corrector.results, corrector.store
    with RunStore.open(results.run) as run_store:
        time_s = run_store.read_frames([source]).set_index("frame").at[frame, "time_s"]
    track_id, anchor = FIRST_DRAWN_TRACK + store.read_revision(), np.array([[frame, time_s, *box]], float)
    lineage, digest = infer_lineage(taxon, [], results.taxonomy), results.context.media_digests[source]
    store.save([correction := Correction("draw", source, track_id, taxon, lineage, anchor, digest)])
    return correction


def get_default_box(index):
    return 5 + 30 * (index % 5), 5 + 25 * (index // 5), 25 + 30 * (index % 5), 20 + 25 * (index // 5)


def get_named_counts(results, column="max_n"):
    """{(deployment, taxon): value} for the taxa that were named."""
    named = results.counts[results.counts["named"]]
    return named.set_index(["deployment", "taxon"])[column].to_dict()


def assert_equal_results(actual, expected):
    for name in ("tracks", "counts", "unplaced", "queue", "audit"):
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name), obj=name)
    for name, table in vars(expected.tables).items():
        rows = [
            sorted(part.astype(str).fillna("").to_numpy().tolist())
            for part in (getattr(actual.tables, name), table)
        ]
        assert rows[0] == rows[1], name
    assert actual.notes == expected.notes


def _add_source(store, source, clip, path):
    is_still = source.lower().endswith((".jpg", ".png"))
    store.put_source(SourceEntry(source, str(path), "still" if is_still else "video", digest=clip.digest))
    if clip.status in ("failed", "pending"):
        store.finish_source(source, SourceOutcome(clip.status, message="no frames in it"))
        return
    n_frames, labels = 1 if is_still else clip.n_frames, store.detector_info.labels
    frames = np.array(
        [(index, index / clip.fps, 0) for index in clip.processed or range(n_frames)], FRAME_ROW
    )
    frames["motion"] = clip.motion
    rows = []
    for index, track in enumerate(clip.tracks):
        label = labels.index(track.label)
        scores = np.broadcast_to(track.scores or np.eye(len(labels))[label], (len(track.frames), len(labels)))
        for frame, row in zip(track.frames, scores, strict=True):
            rows.append(
                (
                    (
                        frame,
                        index + 1 if track.id is None else track.id,
                        track.box or get_default_box(index),
                        track.conf,
                        label,
                    ),
                    row,
                    track.novelty,
                    track.embedding or row,
                )
            )
    rows.sort(key=lambda row: row[0][0])
    segment = Segment(frames, np.array([row[0] for row in rows], BOX_ROW))
    if store.recognizer_info and rows:
        scores = np.array([row[1] for row in rows], np.float32)
        novelty, embeddings = (np.array([row[index] for row in rows], np.float32) for index in (2, 3))
        recognition = Recognition(scores, embeddings, novelty)
        segment = replace(segment, sampled_indices=np.arange(len(rows)), recognition=recognition)
    store.put_segment(source, segment)
    duration, fps = (0.0, None) if is_still else (n_frames / clip.fps, clip.fps)
    store.finish_source(source, SourceOutcome(clip.status, n_frames, duration, 160, 120, fps))
