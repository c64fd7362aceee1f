"""Time every command on a small and a large input, through the CLI and the Python API.

python benchmarks/commands.py DATA WORK_DIRECTORY [--only TEXT ...] [--interfaces cli api]

Times are core-seconds, which depend little on other load. The CLI's include start-up. The API's are those of
a call in a process that has imported its module. WoRMS is a mock on this computer. `--only` keeps the cases
whose name holds one of the texts.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from command_cases import Case, create_cases
from processes import run_in_new_process
from support.worms import serve_mock_worms


def time_cli(case: Case) -> str:
    command = [sys.executable, "-m", "mfpipe.pipeline.cli", *case.build_command_line()]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise SystemExit(f"Failed: {' '.join(command)}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def time_api(case: Case) -> str:
    function = resolve_name(f"mfpipe.pipeline.{case.function}")
    start_time = time.process_time()
    function(*case.arguments, **case.options)
    return f"{time.process_time() - start_time:.1f} s"


def reset_outputs(case: Case) -> Case:
    for path in filter(Path.exists, case.output_paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if case.initial_run:
        shutil.copytree(case.initial_run, case.arguments[0])
    return case


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--interfaces", nargs="+", choices=["cli", "api"], default=["cli", "api"])
    arguments = parser.parse_args()
    print("| Work | CLI, with peak memory | API |\n|---|--:|--:|")
    with serve_mock_worms() as worms:
        all_cases = run_in_new_process(
            create_cases, arguments.data.resolve(), arguments.work_directory.resolve(), worms.url
        )
        for title, case in all_cases.items():
            if any(text in title for text in arguments.only):
                has_cli, has_api = (
                    "cli" in arguments.interfaces and case.command,
                    "api" in arguments.interfaces,
                )
                cli = run_in_new_process(time_cli, reset_outputs(case)) if has_cli else ""
                api = run_in_new_process(time_api, reset_outputs(case)) if has_api or not case.command else ""
                print(f"| {title} | {cli} | {api} |", flush=True)
