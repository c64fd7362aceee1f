"""The inputs of `commands.py`, each made once with ffmpeg or mfpipe, and what is run on them."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
from large_tables import build_run

from mfpipe.pipeline.base.files import write_atomically
from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.workflows.detect_classify import detect_classify


@dataclass(frozen=True)
class Case:
    command: str
    """Empty for a function that has no command."""
    function: str
    """Its name under `mfpipe.pipeline`."""
    arguments: tuple
    options: dict = field(default_factory=dict)
    cli_arguments: list | None = None
    """The command line's arguments, where they do not follow from the arguments and options."""
    output_paths: tuple[Path, ...] = ()
    initial_run: Path | None = None
    """A run that is copied to the first argument before each measurement, because the work changes it."""

    def build_command_line(self) -> list[str]:
        tokens = [*self.arguments]
        for name, value in self.options.items():
            tokens += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
        return [self.command, *map(str, self.cli_arguments or tokens)]


def _create_once(path: Path, create: Callable[[Path], object]) -> Path:
    if not path.exists():
        with write_atomically(path) as temporary_path:
            create(temporary_path)
    return path


def _create_ffmpeg_writer(*tokens: object) -> Callable[[Path], object]:
    return lambda path: subprocess.run(["ffmpeg", "-v", "error", *map(str, tokens), path], check=True)


def _write_photos(data: Path, directory: Path) -> None:
    directory.mkdir()
    for path in sorted((data / "aquarium" / "images").rglob("*.jpg"))[:10]:
        PIL.Image.open(path).resize((6000, 4000)).save(directory / path.name, quality=92)


def _write_boxes(path: Path) -> None:
    """Three animals at a time, each for two seconds, on every sixth frame of a minute of video."""
    frame = np.repeat(np.arange(0, 1800, 6), 3)
    track = frame // 60 * 3 + np.arange(len(frame)) % 3
    corner = np.random.default_rng(0).uniform(0, [1600, 800], (track.max() + 1, 2))[track]
    table = pd.DataFrame(np.hstack([corner, corner + 150]), columns=BOX_COLUMNS)
    table.assign(frame=frame, track_id=track, label=[f"fish {n % 12}" for n in track]).to_csv(
        path, index=False
    )


def _write_large_run(run: Path) -> None:
    run.mkdir()
    build_run(run, 1_000_000, 500)


def create_cases(data: Path, work_directory: Path, worms: str) -> dict[str, Case]:
    out, fjord, rov = (
        work_directory / "out",
        data / "clips" / "brackish_fish.mp4",
        data / "clips" / "rov_shrimp.mp4",
    )
    hevc = _create_once(
        work_directory / "4k.mp4",
        _create_ffmpeg_writer(
            "-i", fjord, "-t", 2, "-s", "3840x2160", "-r", 30, "-c:v", "libx265", "-preset", "ultrafast"
        ),
    )
    loop = _create_once(
        work_directory / "loop.mp4",
        _create_ffmpeg_writer("-i", fjord, "-t", 5, "-r", 30, "-preset", "veryfast", "-b:v", "15M"),
    )
    minute = _create_once(
        work_directory / "minute.mp4",
        _create_ffmpeg_writer("-stream_loop", 11, "-i", loop, "-t", 60, "-c", "copy"),
    )
    photos = _create_once(work_directory / "photos", lambda directory: _write_photos(data, directory))
    boxes, reef = (
        _create_once(work_directory / "boxes.csv", _write_boxes),
        data / "fishclef2015" / "training_set",
    )
    annotation_options = {"boxes": boxes, "recognizer": "none"}
    runs = {
        "a 5 s clip": _create_once(work_directory / "small", lambda run: detect_classify(rov, out=run)),
        "a minute of 1080p": _create_once(
            work_directory / "hd", lambda run: detect_classify(minute, out=run, **annotation_options)
        ),
        "1,000,000 boxes": _create_once(work_directory / "million", _write_large_run),
    }
    groups = Path(__file__).resolve().parent / "splits" / "aquarium_validation.txt"
    queue_path = work_directory / "queue.csv"
    species, stills = data / "f4k_species", data / "aquarium"

    def create_case(
        command: str, function: str, *arguments: object, cli_arguments: list | None = None, **options
    ) -> Case:
        return Case(
            command,
            function,
            arguments,
            {**options, "out": out},
            cli_arguments and [*cli_arguments, "--out", out],
            (out,),
        )

    def create_run_case(media_path: Path, **options: object) -> Case:
        return create_case("detect-classify", "detect_classify", media_path, **options)

    def create_ground_truth_case(
        command: str, function: str, gt: Path, *flags: object, **options: object
    ) -> Case:
        return create_case(command, function, gt, cli_arguments=["--gt", gt, *flags], **options)

    def create_review_case(directory: Path) -> Case:
        tracks = load_results(directory).tracks[["source", "track_id", "taxon"]].head(10_000)
        table = _create_once(
            work_directory / f"{directory.name}.csv", lambda path: tracks.to_csv(path, index=False)
        )
        return Case(
            "review", "apply_corrections", (out, table), {}, [out, "--apply", table], (out,), directory
        )

    def create_frames_case(directory: Path) -> Case:
        def write_frames(path: Path) -> None:
            detections = load_results(directory).detections
            frames = detections[["source", "frame"]].drop_duplicates("source").head(100)
            detections.merge(frames)[["source", "frame", *BOX_COLUMNS, "taxon"]].to_csv(path, index=False)

        table = _create_once(work_directory / f"{directory.name}-frames.csv", write_frames)
        return Case("review", "apply_corrections", (out,), {"frames": table}, None, (out,), directory)

    def create_train_case(role: str, gt: Path) -> Case:
        tokens = [role, "--gt", gt, "--preset", "quick", "--minutes", 1]
        return create_case("train", "train", role, gt, cli_arguments=tokens, preset="quick", minutes=1)

    def create_taxonomy_case(count: int) -> Case:
        names = ["Gadus morhua", *(f"Genus{index} species" for index in range(count - 1))]
        labels = _create_once(work_directory / f"{count}.txt", lambda path: path.write_text("\n".join(names)))
        options = {"out": out / "taxonomy.csv", "server": worms, "refresh": True}
        return Case("taxonomy", "build_taxonomy", (labels,), options, output_paths=(out,))

    all_cases = {
        "`detect-classify`, a 5 s clip": create_run_case(rov),
        "`detect-classify`, 2 s of 4K HEVC": create_run_case(hevc),
        "`detect-classify`, 10 photos of 24 megapixels": create_run_case(photos),
        "`detect-classify --boxes --recognizer none`, 20 clips": create_run_case(
            reef / "videos", boxes=reef, recognizer="none"
        ),
        "`detect-classify --boxes --annotate`, a minute of 1080p": create_run_case(
            minute, annotate=True, **annotation_options
        ),
        "`demo`": create_case("demo", "workflows.demo:demo"),
    }
    for size, directory in runs.items():
        thumbnail_paths = (directory / ".report-pictures",)
        all_cases[f"`report`, {size}"] = Case(
            "report", "write_report", (directory,), output_paths=thumbnail_paths
        )
        all_cases[f"`review --apply`, {size}"] = create_review_case(directory)
        all_cases[f"`review --queue`, {size}"] = Case(
            "review",
            "write_review_queue",
            (directory, queue_path),
            cli_arguments=[directory, "--queue", queue_path],
            output_paths=(queue_path,),
        )
        all_cases[f"`review --frames`, {size}"] = create_frames_case(directory)
        all_cases[f"`load_results`, {size}"] = Case("", "load_results", (directory,))
        for name in ("coco", "darwin-core", "checkem") if directory.name == "million" else ("yolo", "crops"):
            all_cases[f"`export --format {name}`, {size}"] = create_case(
                "export", "export_run", directory, format=name
            )
    return all_cases | {
        "`eval --gt-boxes`, 444 crops": create_ground_truth_case(
            "eval", "evaluate", species / "val", "--gt-boxes", gt_boxes=True
        ),
        "`eval`, 61 stills": create_ground_truth_case(
            "eval", "evaluate", stills, "--groups", groups, groups=groups
        ),
        "`explain`, 444 crops": create_ground_truth_case(
            "explain", "workflows.explain:explain", species / "val"
        ),
        "`read_annotations`, 20 clips": Case("", "read_annotations", (reef,)),
        "`train recognizer --minutes 1`, 444 crops": create_train_case("recognizer", species / "val"),
        "`train detector --minutes 1`, 472 stills": create_train_case("detector", stills),
        "`taxonomy`, 10 names": create_taxonomy_case(10),
        "`taxonomy`, 1,000 names": create_taxonomy_case(1000),
    }
