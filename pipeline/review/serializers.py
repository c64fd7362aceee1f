"""The JSON values that describe taxa, tracks, groups, frames and actions to the page."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.results.formatting import convert_to_records
from mfpipe.pipeline.results.frame_boxes import get_frame_boxes, get_frame_count
from mfpipe.pipeline.results.schemas import FEW_SHOT_REASONS
from mfpipe.pipeline.review.track_index import TrackIndex
from mfpipe.pipeline.store.correction_records import Action, Correction, FrameAnnotation, Relink
from mfpipe.pipeline.taxonomy.tree import Taxonomy

Json = dict[str, Any]
MAX_GROUP_CARDS = 8
_CARD_COLUMNS = [
    *(
        "track_id",
        "deployment",
        "start_s",
        "end_s",
        "n_boxes",
        "best_frame",
        "label",
        "score",
        "taxon",
        "rank",
    ),
    *("reason", "correction", "excluded", "concern", "max_n_taxon", "max_n", "max_n_frame", "source_index"),
]


def serialize_taxon(taxonomy: Taxonomy, name: str) -> Json:
    ancestors = taxonomy.get_enclosing_taxa(name)[:-1]
    return {"taxon": name, "rank": taxonomy.get_rank(name), "ancestors": ancestors}


def serialize_tracks(index: TrackIndex, tracks: pd.DataFrame) -> list[Json]:
    """`tracks` has rows of `index.tracks`."""
    cards = index.results.format_rows(tracks, _CARD_COLUMNS).rename(columns={"source_index": "source"})
    return convert_to_records(
        cards.assign(key=index.format_keys(tracks), is_few_shot=tracks["reason"].isin(FEW_SHOT_REASONS))
    )


def serialize_group(index: TrackIndex, keys: Sequence[str]) -> Json:
    """Return the group's tracks, its most frequent taxa, and cards from its first track to its last."""
    tracks = index.get_tracks(keys)
    counts = tracks["taxon"].value_counts().head(3)
    card_rows = np.linspace(0, len(tracks) - 1, min(len(tracks), MAX_GROUP_CARDS)).round().astype(int)
    cards = serialize_tracks(index, tracks.take(card_rows))
    corrections = {card["correction"] for card in cards}
    return {
        "keys": index.format_keys(tracks),
        "cards": cards,
        "correction": corrections.pop() if len(corrections) == 1 else "",
        "taxa": [
            serialize_taxon(index.results.taxonomy, taxon) | {"count": count}
            for taxon, count in counts[counts > 0].to_dict().items()
        ],
    }


def serialize_frame(index: TrackIndex, source_index: int, frame: int) -> Json:
    results, source = index.results, index.get_source(source_index)
    frame_count = get_frame_count(results.context, source)
    frame_boxes = get_frame_boxes(index.load_batch(source), source, frame)

    def serialize_boxes(boxes: pd.DataFrame) -> list[Json]:
        keys = [None if pd.isna(track_id) else f"{source_index}:{track_id}" for track_id in boxes["track_id"]]
        records = convert_to_records(boxes[[*BOX_COLUMNS, "taxon", "count", "det_conf"]])
        return [
            record | {"track": key, "rank": results.taxonomy.get_rank(record["taxon"])}
            for record, key in zip(records, keys, strict=True)
        ]

    [properties] = convert_to_records(
        results.sources.iloc[[source_index]][["kind", "width", "height", "fps"]]
    )
    return properties | {
        "revision": results.revision,
        "source": source_index,
        "name": source,
        "frame": frame,
        "frame_count": frame_count,
        "time_s": frame_boxes.time_s,
        "is_annotated": frame_boxes.is_annotated,
        "boxes": serialize_boxes(frame_boxes.boxes),
        "suggestions": serialize_boxes(frame_boxes.suggestions.sort_values("det_conf", ascending=False)),
    }


def serialize_action(index: TrackIndex, action: Action) -> Json:
    """Return the tracks that `action` changed, and a frame that shows the change, if there is one."""
    context = index.results.context
    records: list[Correction | FrameAnnotation | Relink] = [
        *action.annotations,
        *action.relinks,
        *action.corrections,
    ]
    sources = {
        name: source
        for name, digest in {(record.source, record.media_digest) for record in records}
        if (source := context.resolve_source(name, digest)) in context.row_counts
    }
    keys = [
        index.format_key(sources[name], track_id) for name, track_id in action.track_keys if name in sources
    ]
    location = None
    if record := next((record for record in records if record.source in sources), None):
        if isinstance(record, FrameAnnotation):
            frame, time_s = record.frame, record.time_s
        else:
            frame, time_s = record.anchor[0 if isinstance(record, Relink) else len(record.anchor) // 2, :2]
        source = sources[record.source]
        location = {
            "deployment": context.deployments[context.deployment_indices[source][0]].name,
            "source": index.get_source_index(source),
            "frame": int(frame),
            "time_s": time_s,
        }
    return {
        "is_saved": bool(action),
        "is_frame": bool(action.annotations),
        "tracks": keys,
        "location": location,
    }
