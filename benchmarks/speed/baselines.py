"""The baselines: a plain Ultralytics and torch script, and the same script tuned."""

import time
from collections import Counter
from itertools import count

import numpy as np
from fixtures import (
    Benchmark,
    Timing,
    format_box_key,
    prepare_recognizer,
    prepare_yolo_checkpoint,
    read_opencv_frames,
)

from mfpipe.pipeline.backends.devices import resolve_torch_device, resolve_torch_dtype
from mfpipe.pipeline.models.manifest import load_manifest


def _select_dtype(benchmark: Benchmark, tuned: bool):
    import torch

    return (
        resolve_torch_dtype(benchmark.compute, resolve_torch_device(benchmark.compute))
        if tuned
        else torch.float32
    )


def _create_detector(benchmark: Benchmark, tuned: bool):
    import mfpipe.detectors.ultralytics_setup  # noqa: F401  # isort: skip
    import torch
    from ultralytics import YOLO

    path, threads = prepare_yolo_checkpoint(benchmark, "yolo26m", 1024), torch.get_num_threads()
    model, options = YOLO(path), {"imgsz": 1024, "device": benchmark.device, "verbose": False}
    if tuned and benchmark.on_gpu:
        options["quantize"] = 16
    elif tuned:
        exported = path.with_name("yolo26m_openvino_model")
        options["imgsz"] = (768, 1024)
        if not exported.exists():
            model.export(format="openvino", imgsz=options["imgsz"])
        model = YOLO(exported, task="detect")
    model.predict(np.zeros((240, 320, 3), np.uint8), **options)
    torch.set_num_threads(threads)  # Ultralytics lowers it; that would make the baseline unfairly slow.
    return lambda image: model.predict(image[..., ::-1], **options)


def time_m4_script(benchmark: Benchmark, tuned: bool, detect: bool = False) -> Timing:
    """Four crops for each box: a box at a time in fp32, or in batches at the device's fast precision.

    Gives boxes a second or, with the detector, frames a second. As the detector's weights are random, the
    ground-truth boxes replace its output, for every implementation.
    """
    import torch
    from support import literal

    from mfpipe.recognizers.matanet.network import Matanet

    directory = prepare_recognizer(benchmark, "m4")
    network = Matanet.from_directory(directory).to(benchmark.device, _select_dtype(benchmark, tuned))
    names, views, ground_truth = (
        load_manifest(directory, "recognizer").labels,
        network.settings.views,
        benchmark.group_boxes_by_frame(),
    )
    detector = _create_detector(benchmark, tuned) if detect else None
    batch_size = 1 if not tuned else 32 if benchmark.on_gpu else 4
    labels, stages_s, pending_crops, counts = {}, Counter(), {}, Counter()

    def run_batches():
        for source, file in benchmark.ground_truth.media.items():
            for frame in read_opencv_frames(file.path):
                start_time = time.perf_counter()
                if detector:
                    detector(frame.image)
                    counts["frames"] += 1
                stages_s["detect"] += time.perf_counter() - start_time
                for box in ground_truth.get((source, frame.index), []):
                    start_time = time.perf_counter()
                    box_crops, frame_crop, _ = views.extract_batch([(frame.image, box[None])])
                    pending_crops[format_box_key(source, frame.index, box)] = np.concatenate(
                        [box_crops[0], frame_crop]
                    )
                    if len(pending_crops) == batch_size:
                        with torch.inference_mode():
                            inputs = torch.from_numpy(np.stack(list(pending_crops.values()))).to(
                                benchmark.device
                            )
                            best = literal.compute_matanet(network, inputs).argmax(dim=1).tolist()
                        labels.update(zip(pending_crops, (names[i] for i in best), strict=True))
                        pending_crops.clear()
                        counts["boxes"] += batch_size
                    stages_s["recognize"] += time.perf_counter() - start_time
                    if not pending_crops:
                        yield batch_size

    def run_after_warm_up():
        for index, box_count in enumerate(run_batches()):
            if not index:
                stages_s.clear()
                counts.clear()
            yield box_count

    rate = benchmark.measure_rate(run_after_warm_up())
    if detect:  # Only a part of the clip was timed, so each stage's cost is scaled to the whole clip.
        frames = sum(
            1 for file in benchmark.ground_truth.media.values() for _ in read_opencv_frames(file.path)
        )
        per_frame = stages_s["detect"] / max(counts["frames"], 1)
        rate = 1 / (
            per_frame + stages_s["recognize"] / counts["boxes"] * len(benchmark.ground_truth.boxes) / frames
        )
    return Timing(rate, labels, {stage: round(seconds, 2) for stage, seconds in stages_s.items()})


def time_literal_tsvt(benchmark: Benchmark) -> Timing:
    import torch
    from support import literal

    from mfpipe.recognizers.tsvt.network import Tsvt, compute_kept_counts

    network = Tsvt.from_directory(prepare_recognizer(benchmark, "tsvt")).to(benchmark.device)
    kept = dict(zip(range(9, 13), compute_kept_counts(785, 0.7, 4), strict=True))
    views = torch.randint(256, (16 if benchmark.on_gpu else 1, 1, 448, 448, 3), dtype=torch.uint8)
    with torch.inference_mode():
        return Timing(
            benchmark.measure_rate(
                len(literal.compute_tsvt(network, views.to(benchmark.device), kept).cpu()) for _ in count()
            )
        )


def time_training_loop(benchmark: Benchmark) -> Timing:
    """fp32, on prepared crops, so its time excludes cropping and augmentation."""
    import torch
    from support import literal

    from mfpipe.recognizers.matanet.network import Matanet

    network = Matanet.from_directory(prepare_recognizer(benchmark, "m4-s")).train().to(benchmark.device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-6)
    views = torch.randint(256, (16, 4, 256, 256, 3), dtype=torch.uint8)

    def run_step() -> int:
        logits = literal.compute_matanet(network, views.to(benchmark.device))
        loss = torch.nn.functional.cross_entropy(
            logits, torch.zeros(16, dtype=torch.long, device=benchmark.device)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        return 16

    return Timing(benchmark.measure_rate(run_step() for _ in count()))


def time_matrix_product(benchmark: Benchmark, tuned: bool) -> Timing:
    import torch

    side = 8192 if benchmark.on_gpu else 2048
    a = torch.randn(side, side, device=benchmark.device, dtype=_select_dtype(benchmark, tuned))
    seconds = []
    for _ in range(6):
        start_time = time.perf_counter()
        (a @ a)[0, 0].item()
        seconds.append(time.perf_counter() - start_time)
    return Timing(2 * side**3 / 1e9 / min(seconds))
