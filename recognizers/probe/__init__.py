"""A linear classifier on two embeddings: a trained recognizer's, and its backbone's before that training."""

from typing import TYPE_CHECKING

from mfpipe.recognizers.plugin import Plugin

if TYPE_CHECKING:
    from mfpipe.pipeline.training.job import TrainingJob

_plugin = Plugin("mfpipe.recognizers.probe.network:Probe", is_convertible=True)
load, explain, quantize = _plugin.load, _plugin.explain, _plugin.quantize


def train(job: TrainingJob) -> None:
    from mfpipe.recognizers.probe.training import train_probe

    train_probe(job)
