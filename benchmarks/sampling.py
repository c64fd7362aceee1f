"""Adaptive sampling: its speed on 1080p video, and its counts against those of 5 frames a second.

python benchmarks/sampling.py speed DATA SCRATCH [--device cuda --files 8]
python benchmarks/sampling.py counts DATA SCRATCH [--real-time]
"""

import argparse
from pathlib import Path

from sampling_counts import print_count_agreement
from sampling_speed import print_speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measurement", choices=["speed", "counts"])
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--fps", default="auto", help="speed: the command's option")
    parser.add_argument("--cases", nargs="+", choices=["fish", "empty"], default=["fish", "empty"])
    parser.add_argument("--seconds", type=float, default=120, help="speed: the duration of a video")
    parser.add_argument("--files", type=int, default=1, help="speed: the videos in a run")
    parser.add_argument("--part", default="test_set", help="counts: the part of FishCLEF")
    parser.add_argument("--clips", type=int, help="counts: take only this many clips, in order of name")
    parser.add_argument("--real-time", action="store_true", help="counts: true boxes at their real speed")
    arguments = parser.parse_args()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    if arguments.measurement == "speed":
        options = ["--device", arguments.device, "--fps", arguments.fps]
        print_speed(
            arguments.data, arguments.scratch, arguments.cases, arguments.seconds, arguments.files, options
        )
    else:
        print_count_agreement(
            arguments.data,
            arguments.scratch,
            arguments.part,
            arguments.device,
            arguments.clips,
            arguments.real_time,
        )


if __name__ == "__main__":
    main()
