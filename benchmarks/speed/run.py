"""mfpipe against the script that a user would write, and against that script tuned.

python benchmarks/speed/run.py DATA WORK_DIRECTORY [--device cpu] [--precision auto] [--only CASE ...]

Each implementation runs in a separate process, one after another, on the same weights and frames. Loading and
a warm-up are not timed. docs/speed.md describes the cases.
"""

import argparse
import json
import resource
import sys
from dataclasses import asdict, replace
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2] / "tests")]

from cases import CASES
from fixtures import Benchmark, Timing, format_box_key
from processes import run_in_new_process


def measure_case(case: str, implementation: str, benchmark: Benchmark) -> tuple[Timing, float]:
    benchmark = replace(benchmark, uses_one_clip=CASES[case].uses_one_clip and not benchmark.on_gpu)
    timing = CASES[case].implementations[implementation](benchmark)
    return timing, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def prepare_case(case: str, benchmark: Benchmark) -> None:
    for setup_step in CASES[case].setup_steps:
        setup_step(benchmark)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--only", nargs="*", choices=list(CASES), default=list(CASES))
    parser.add_argument("--m4", type=Path, help="trained weights; by default the heads are untrained")
    parser.add_argument("--seconds", type=float, default=20, help="how long a slow implementation is timed")
    parser.add_argument("--frames", type=int, default=40, help="annotated frames for --per-box on a CPU")
    parser.add_argument("--random-weights", action="store_true", help="download no backbone")
    parser.add_argument(
        "--match", nargs="+", default=[""], help="only implementations with one of these texts"
    )
    parser.add_argument("--prepare", action="store_true", help="only create the models and the videos")
    options = vars(parser.parse_args())
    cases, only_prepare, texts = options.pop("only"), options.pop("prepare"), options.pop("match")
    benchmark = Benchmark(**options)
    benchmark.work_directory.mkdir(parents=True, exist_ok=True)
    for name in cases:
        run_in_new_process(prepare_case, name, benchmark)
        if only_prepare:
            continue
        case = CASES[name]
        print(f"\n{name}: {case.unit}", flush=True)
        results = {}
        for implementation in case.implementations:  # Baselines come first.
            if not any(text in implementation for text in texts):
                continue
            timing, peak_gb = results[implementation] = run_in_new_process(
                measure_case, name, implementation, benchmark
            )
            print(
                f"  {implementation:24}{timing.rate:10.2f}  {peak_gb:4.1f} GB",
                *_format_comparisons(timing, results, case),
            )
            if timing.labels and benchmark.m4:
                print(f"  {'':24}{_format_accuracy(timing, benchmark)}")
            if timing.stages_s:
                print(f"  {'':24}seconds by stage: {json.dumps(timing.stages_s)}")
        saved = {
            implementation: asdict(timing) | {"peak_gb": gb}
            for implementation, (timing, gb) in results.items()
        }
        (benchmark.work_directory / f"{name}-{benchmark.device}-{benchmark.precision}.json").write_text(
            json.dumps(saved)
        )


def _format_comparisons(timing: Timing, results: dict, case) -> list[str]:
    baselines = {name: results[name][0] for name in case.baseline_names if name in results}
    others = {name: baseline for name, baseline in baselines.items() if baseline is not timing}
    parts = [f" {timing.rate / other.rate:.2f}x {name};" for name, other in others.items()]
    reference = next((baseline.labels for baseline in baselines.values()), {})
    if shared := reference.keys() & timing.labels.keys() if others else None:
        parts.append(
            f" {sum(reference[key] == timing.labels[key] for key in shared)} of {len(shared)} labels agree"
        )
    return parts


def _format_accuracy(timing: Timing, benchmark: Benchmark) -> str:
    rows = benchmark.ground_truth.boxes[["source", "frame", "x1", "y1", "label"]].itertuples(index=False)
    ground_truth = {format_box_key(source, frame, box): label for source, frame, *box, label in rows}
    is_correct = [label == ground_truth[key] for key, label in timing.labels.items() if key in ground_truth]
    return f"accuracy {sum(is_correct) / len(is_correct):.4f} on {len(is_correct)} boxes"


if __name__ == "__main__":
    main()
