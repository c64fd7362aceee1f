import json
import socket

import cv2
import numpy as np
import pytest
import supervision as sv
from click.testing import CliRunner
from support.blob_footage import write_clip
from support.fakes import GREEN, RED, BlobDetector, BlobRecognizer

from mfpipe.pipeline.cli import main
from mfpipe.pipeline.demo.synthetic_video import Reef
from mfpipe.pipeline.inference import runner


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Runs the command in a directory with one clip, with the fakes as its starter models and no sockets."""
    write_clip(tmp_path / "dive" / "a, 1.mp4", 10)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MFPIPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(runner, "load_detector", lambda *_: BlobDetector())
    monkeypatch.setattr(runner, "load_recognizer", lambda *_: BlobRecognizer())
    monkeypatch.setattr(socket.socket, "__init__", lambda *_, **__: pytest.fail("a socket was opened"))
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_same_command_resumes_in_the_default_directory(run_cli, tmp_path):
    first, second = run_cli("detect-classify", "dive"), run_cli("detect-classify", "dive/")
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert "30 boxes in 3 tracks" in first.output
    assert RED in first.output
    assert "1 done before" in second.output
    assert len(list(tmp_path.glob("runs/dive-*/report.html"))) == 1


def test_unreadable_file_gives_status_3(run_cli, tmp_path):
    (tmp_path / "dive" / "[bold]b.mp4").write_text("no video")
    result = run_cli("detect-classify", "dive")
    assert result.exit_code == 3
    assert "[bold]b.mp4 (failed): is not a video" in result.output


def test_command_line_overrides_config_file(run_cli, tmp_path):
    (tmp_path / "dive" / "site.txt").write_text(f"{RED}\n{GREEN}\n")
    config = "inputs: .\nfps: all\nconf: 0.5\nper-box: true\nspecies_list: site.txt\nout: ../configured\n"
    (tmp_path / "dive" / "survey.yaml").write_text(config)
    assert run_cli("detect-classify", "--config", "dive/survey.yaml", "--conf", "0.4").exit_code == 0
    settings = json.loads((tmp_path / "configured" / "run.json").read_text())["settings"]
    assert (settings["fps"], settings["conf"], settings["per_box"]) == (None, 0.4, True)
    assert settings["species_list"].endswith("site.txt")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("fsp: 2", "Did you mean fps?"),
        ("fps: fast", "neither a number nor `all`"),
        ("conf: [1, 2]", "one value for conf"),
        ("- 1", "option: value"),
        ("a: [", "not valid YAML"),
    ],
)
def test_wrong_config_is_a_usage_error(run_cli, tmp_path, config, message):
    (tmp_path / "survey.yaml").write_text(config)
    result = run_cli("detect-classify", "dive", "--config", "survey.yaml")
    assert result.exit_code == 2
    assert message in result.output


def test_demo_compares_detections_with_ground_truth(run_cli, tmp_path, monkeypatch):
    class FirstFishDetector(BlobDetector):
        renders = tuple(map(Reef().render_image, np.arange(25) / 5))

        def _detect(self, image, conf):
            _, true_boxes = min(self.renders, key=lambda render: cv2.norm(render[0], image))
            xyxy = np.vstack([true_boxes[0], [0, 0, 20, 20]])
            return sv.Detections(xyxy, confidence=np.full(2, 0.9), class_id=np.zeros(2, int))

    monkeypatch.setattr(runner, "load_detector", lambda *_: FirstFishDetector())
    result = run_cli("demo")
    lines = [" ".join(line.split()) for line in result.output.splitlines()]
    assert "synthetic" in lines[0]
    assert any(line.startswith("anemonefish 25 of 25") for line in lines)
    assert {"butterflyfish 0 of 25", "Boxes on no drawn fish: 25."} <= set(lines)
    assert (tmp_path / "runs" / "demo" / "drawn_and_found.png").is_file()
