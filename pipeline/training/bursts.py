"""Finding bursts of photos, whose file names do not show that they are near duplicates."""

from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as ExifTag

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.base.sorting import get_natural_sort_key
from mfpipe.pipeline.media.stills import StillReader

MAX_BURST_INTERVAL = timedelta(seconds=10)
MAX_COMPARED_STILLS = 2000
"""Stills without a capture time must be decoded to be compared, which takes minutes for more than this."""
_MIN_CORRELATION = 0.6
_THUMBNAIL_SIDE = 24


def find_bursts(data: Annotations) -> dict[str, str]:
    """Map each recording that is one still of a burst to the first recording of that burst.

    Consecutive stills of a directory are one burst if their capture times are within MAX_BURST_INTERVAL, or,
    without capture times, if their thumbnails correlate.
    """
    sources = data.frames.drop_duplicates("source").drop_duplicates("group", keep=False)
    files = ((data.media[source], group) for source, group in sources[["source", "group"]].to_numpy())
    groups = {file.path: group for file, group in files if file.kind == "still"}
    times = {path: time for path in groups if (time := _read_capture_time(path))}
    links = [
        (first, second)
        for paths in _group_by_directory(sorted(times, key=times.__getitem__))
        for first, second in pairwise(paths)
        if times[second] - times[first] <= MAX_BURST_INTERVAL
    ]
    undated = sorted(groups.keys() - times.keys(), key=lambda path: get_natural_sort_key(str(path)))
    if len(undated) <= MAX_COMPARED_STILLS:
        thumbnails = {path: _read_thumbnail(path) for path in undated}
        links += [
            (first, second)
            for paths in _group_by_directory(undated)
            for first, second in pairwise(paths)
            if thumbnails[first] @ thumbnails[second] >= _MIN_CORRELATION
        ]
    bursts: dict[str, str] = {}
    for first, second in links:
        bursts[groups[second]] = bursts.setdefault(groups[first], groups[first])
    return bursts


def _group_by_directory(paths: list[Path]) -> list[list[Path]]:
    directories = defaultdict(list)
    for path in paths:
        directories[path.parent].append(path)
    return list(directories.values())


def _read_capture_time(path: Path) -> datetime | None:
    with suppress(OSError, ValueError, SyntaxError), PIL.Image.open(path) as image:
        exif = PIL.Image.Image.getexif(image)  # PNG's own getexif decodes the whole image.
        text = exif.get_ifd(IFD.Exif).get(ExifTag.DateTimeOriginal) or exif.get(ExifTag.DateTime)
        return datetime.strptime(str(text).strip("\0 "), "%Y:%m:%d %H:%M:%S")
    return None


def _read_thumbnail(path: Path) -> NDArray[np.float32]:
    """A unit vector of the image's structure, without the smooth gradient that all underwater images have."""
    thumbnail = np.zeros((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), np.float32)
    for frame in StillReader(path).read_frames(lambda *_: True):
        resized = cv2.resize(frame.image, thumbnail.shape, interpolation=cv2.INTER_AREA)
        thumbnail = resized.mean(axis=2, dtype=np.float32)
    structure = (thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 2)).ravel()
    return structure / max(float(np.linalg.norm(structure)), 1.0)
