"""Reading the frames that an export needs from the media."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import PIL.Image

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import Image
from mfpipe.pipeline.exports.file_names import get_source_stems
from mfpipe.pipeline.media.frame_loader import load_frames
from mfpipe.pipeline.media.prefetch import prefetch
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.store.media_identity import resolve_media_path
from mfpipe.pipeline.store.run_store import RunStore


class ExportFrameLoader:
    def __init__(self, results: Results, sources: Sequence[str] = ()) -> None:
        """Raise `InputError` if a media file is missing. `sources` defaults to those with a counted box."""
        totals = results.tables.source_totals
        with RunStore.open(results.run) as store:
            self._entries = store.read_entries()
        sources = sources or totals.loc[totals["detection_count"] > 0, "source"].tolist()
        self._paths = {source: resolve_media_path(self._entries[source]) for source in sources}
        self._stems = get_source_stems(results.sources["source"].tolist())
        for path in self._paths.values():
            if not path.is_file():
                raise InputError(path, "is no longer there, and this export needs its images")

    def iter_frames(self, boxes: pd.DataFrame) -> Iterator[tuple[Image, str, pd.DataFrame]]:
        """For each frame of `boxes`, yield its image, a file name without extension, and its boxes."""
        for source, frame, rows in prefetch(load_frames(self._paths, boxes, require_all=True), 2):
            suffix = "" if self._entries[source].kind == "still" else f"_frame_{frame.index:06}"
            yield frame.image, self._stems[source] + suffix, boxes.iloc[rows]


def save_jpeg(image: Image, path: Path) -> None:
    """Stills are encoded again too, so that they are upright like their boxes without an EXIF orientation."""
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(image).save(path, "JPEG", quality=95)
