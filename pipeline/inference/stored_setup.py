"""Adapting a requested setup to a run's stored one, where a difference is not the user's choice."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.base.text import format_count, format_examples
from mfpipe.pipeline.inference.run_directory import find_box_changes, list_stores
from mfpipe.pipeline.media.discovery import MediaFile
from mfpipe.pipeline.store.records import FINISHED_STATUSES, RunSetup
from mfpipe.pipeline.store.run_store import STORE_NAME, RunStore

_STARTER = "starter"


def adapt_to_stored_setup(
    run_directory: Path, requested: RunSetup, *, has_default_conf: bool, reprocess: bool
) -> RunSetup:
    """Return `requested` with the former defaults that made the run, if an upgrade has changed them since.

    Without `reprocess`, those include the starter models. Their weights are gone, so the caller must not run
    the installed models in their place.

    A run at the fixed rate from which adaptive sampling selects keeps that rate, also with another detector,
    because its corrections may be on frames that adaptive sampling would skip.
    """
    stored_setups = []
    for path in list_stores(run_directory):
        with RunStore(path) as store:
            stored_setups.append((store.setup, bool(store.count_rows()), store.has_segments()))
    fixed_rate = replace(requested, settings=replace(requested.settings, adaptive=False))
    for candidate in (requested, fixed_rate):
        for stored, has_results, has_segments in stored_setups:
            keeps_starters = has_results and not reprocess
            setup = (
                _keep_former_starters(stored, candidate, has_default_conf) if keeps_starters else candidate
            )
            if has_segments and not find_box_changes(stored, setup):
                return setup
    stored_rates = [(stored.settings.fps, stored.settings.adaptive) for stored, _, _ in stored_setups]
    return fixed_rate if stored_rates[:1] == [(requested.settings.fps, False)] else requested


def select_pending_files(
    store: RunStore, media: Sequence[MediaFile], installed: RunSetup
) -> tuple[list[MediaFile], list[str]]:
    """Return the unfinished files that the `installed` models can process for `store`, and warnings."""
    entries = store.read_entries()
    unfinished = [file for file in media if entries[file.source].status not in FINISHED_STATUSES]
    is_former = {
        "detector": _is_former_starter(store.detector_info, installed.detector_info),
        "recognizer": _is_former_starter(store.recognizer_info, installed.recognizer_info),
    }
    if not any(is_former.values()):
        return unfinished, []
    roles = " and ".join(role for role in is_former if is_former[role])
    warnings = [
        f"This run was made with an earlier starter {roles}, and keeps "
        "its boxes and corrections. To process all files again with the installed models, add --reprocess; "
        "the corrections then apply to the new tracks."
    ]
    # Another recognizer needs no detector for a file of which all boxes are stored.
    processable = set() if is_former["recognizer"] else store.list_detected_sources()
    if skipped := [file.source for file in unfinished if file.source not in processable]:
        warnings.append(
            f"Not processed, because one run cannot mix two models: {format_count(len(skipped), 'file')} "
            f"({format_examples(skipped)}). Add --reprocess, or give those files another --out."
        )
    return [file for file in unfinished if file.source in processable], warnings


def keep_stored_labels(
    run_directory: Path, requested: ModelInfo, sources: Collection[str], *, has_recognizer: bool
) -> ModelInfo:
    """Return the info of input annotations, extended so that the run's files outside `sources` stay valid.

    Without this, annotations of a second trip with one more label would start the run afresh.
    """
    if not (run_directory / STORE_NAME).exists():
        return requested
    with RunStore.open(run_directory) as store:
        stored, has_other_sources = store.detector_info, bool(store.count_rows().keys() - set(sources))
        is_tracked_alike = has_recognizer == (store.recognizer_info is not None)
        if not (store.settings.boxes_given and has_other_sources and is_tracked_alike):
            return requested
    labels = tuple(dict.fromkeys([*stored.labels, *requested.labels]))
    return replace(
        requested, digest=stored.digest, labels=labels, lineages=stored.lineages | requested.lineages
    )


def _keep_former_starters(stored: RunSetup, setup: RunSetup, has_default_conf: bool) -> RunSetup:
    if _is_former_starter(stored.detector_info, setup.detector_info):
        conf = stored.detector_info.default_conf if has_default_conf else setup.settings.conf
        setup = replace(
            setup, settings=replace(setup.settings, conf=conf), detector_info=stored.detector_info
        )
    if stored.settings.per_box == setup.settings.per_box and _is_former_starter(
        stored.recognizer_info, setup.recognizer_info
    ):
        setup = replace(setup, recognizer_info=stored.recognizer_info)
    return setup


def _is_former_starter(stored: ModelInfo | None, requested: ModelInfo | None) -> bool:
    if stored is None or requested is None:
        return False
    return stored.spec == requested.spec == _STARTER and stored.digest != requested.digest
