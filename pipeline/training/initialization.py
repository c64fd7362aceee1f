"""Starting training from the weights of a trained model."""

import torch
from safetensors.torch import load_file
from torch import nn

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.models.adapters import get_trained_state
from mfpipe.pipeline.models.manifest import Manifest, load_manifest
from mfpipe.pipeline.models.registry import WEIGHTS, resolve_model_path
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.pipeline.training.job import TrainingJob


@torch.no_grad()
def load_initial_weights(network: nn.Module, spec: str, job: TrainingJob, *class_layers: str) -> None:
    """Copy the weights of the model `spec`. `class_layers` have a row for each label, matched by taxon."""
    model_directory = resolve_model_path(job.role, spec)
    manifest = load_manifest(model_directory, job.role)
    initial, state = load_file(model_directory / WEIGHTS), get_trained_state(network)
    class_names = {name for name in state if name.rpartition(".")[0] in class_layers}
    if initial.keys() != state.keys() or any(
        initial[x].shape != state[x].shape for x in state.keys() - class_names
    ):
        raise UsageError(f"initial_model {spec!r} has other layers than this preset; use its own preset.")
    rows, initial_rows = _match_labels(job, manifest)
    for name, tensor in state.items():
        if name in class_names:
            # A probe's classifier has more inputs than that of the model that it starts from.
            columns = tensor[:, : initial[name].shape[1]] if tensor.ndim > 1 else tensor
            columns[rows] = initial[name][initial_rows].to(tensor)
        else:
            tensor.copy_(initial[name])


def _match_labels(job: TrainingJob, manifest: Manifest) -> tuple[list[int], list[int]]:
    """A class that is added to a continued model starts from its deepest ancestor among the initial ones."""
    taxonomy = Taxonomy(manifest.lineages)
    indices = {
        name: index
        for index, label in enumerate(manifest.labels)
        for name in (taxonomy.get_taxon(label), label)
    }
    matches = {
        row: indices[name]
        for row, label in enumerate(job.labels)
        for name in (job.taxonomy.get_enclosing_taxa(label) if job.initial else [label])
        if name in indices
    }
    return list(matches), list(matches.values())
