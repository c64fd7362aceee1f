"""The settings that change results without running a model. The run store holds all of them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.base.records import Lineage, ModelInfo
from mfpipe.pipeline.media.discovery import MediaFile
from mfpipe.pipeline.results.deployment_table import read_deployments
from mfpipe.pipeline.results.deployments import Deployment, arrange_deployments, get_media_files
from mfpipe.pipeline.results.few_shot.borrowed import BorrowedClassifier
from mfpipe.pipeline.results.species import match_species
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.taxonomy.names import strip_qualifiers
from mfpipe.pipeline.taxonomy.species_list import read_species_list
from mfpipe.pipeline.taxonomy.table import read_aphia_ids, read_taxonomy
from mfpipe.pipeline.taxonomy.tree import Taxonomy

SURVEY_FORMAT = 2
"""Format 2 adds fields to format 1, whose runs get their defaults."""
_META_KEY = "survey"
_DEPENDENT_FIELDS = {"taxonomy": ("aphia_ids",), "species_list": ("species_lineages", "species_aphia_ids")}


@dataclass(frozen=True)
class SurveySettings:
    """Holds the content of the user's files, so that a run gives the same results when they are gone.

    The field names are keys in `run.sqlite`.
    """

    conf: float | None = None
    """Exclude stored boxes with a lower confidence."""
    name_threshold: float | None = None
    """Replaces the recognizer's own threshold."""
    species_list: tuple[str, ...] = ()
    deployments: tuple[Deployment, ...] = ()
    taxonomy: dict[str, Lineage] = field(default_factory=dict)
    aphia_ids: dict[str, int] = field(default_factory=dict)
    """Those of the taxonomy table; see `get_aphia_ids`."""
    trim_handling: bool = True
    """Without an analysis period, count a fixed camera only in its stable period."""
    files: dict[str, str] = field(default_factory=dict)
    """The paths that species_list, deployments, taxonomy and classifier came from. They are never written."""
    species_lineages: dict[str, Lineage] = field(default_factory=dict)
    species_aphia_ids: dict[str, int] = field(default_factory=dict)
    exclude_unlisted: bool = False
    """Exclude the files that the deployments table does not list."""
    classifier: BorrowedClassifier | None = None

    def build_taxonomy(self, model_lineages: Mapping[str, Lineage]) -> Taxonomy:
        """Combine the taxonomy table, the model, the species list and the classifier, in that precedence."""
        taxonomy = (Taxonomy(model_lineages) | Taxonomy(self.taxonomy)).with_lineages(self.species_lineages)
        taxonomy = taxonomy.with_lineages(self.classifier.lineages if self.classifier else {})
        return taxonomy.with_inferred_lineages(map(strip_qualifiers, self.species_list))

    def get_aphia_ids(self) -> dict[str, int]:
        return self.species_aphia_ids | self.aphia_ids

    def with_changes(
        self,
        *,
        conf: float | None = None,
        name_threshold: float | None = None,
        species_list: Path | str | None = None,
        deployments: Path | str | None = None,
        taxonomy: Path | str | None = None,
        trim_handling: bool | None = None,
        exclude_unlisted: bool | None = None,
        classifier: BorrowedClassifier | None = None,
        reset: Collection[str] = (),
    ) -> SurveySettings:
        """A copy with the files read. None keeps a setting; those named in `reset` return to the default."""
        for name, value in (("conf", conf), ("name_threshold", name_threshold)):
            if value is not None and not 0 <= value <= 1:
                raise UsageError(f"{name} must be between 0 and 1, not {value}.")
        reset_fields = [*reset, *(other for name in reset for other in _DEPENDENT_FIELDS.get(name, ()))]
        changes: dict[str, Any] = {name: getattr(SurveySettings(), name) for name in reset_fields}
        values = {
            "conf": conf,
            "name_threshold": name_threshold,
            "trim_handling": trim_handling,
            "exclude_unlisted": exclude_unlisted,
            "classifier": classifier,
        }
        changes |= {name: value for name, value in values.items() if value is not None}
        if species_list:
            species = read_species_list(Path(species_list))
            changes["species_list"] = species.names
            changes["species_lineages"] = species.lineages
            changes["species_aphia_ids"] = species.aphia_ids
        if deployments:
            changes["deployments"] = read_deployments(Path(deployments))
        if taxonomy:
            changes["taxonomy"] = read_taxonomy(Path(taxonomy)).lineages
            changes["aphia_ids"] = read_aphia_ids(Path(taxonomy))
        paths = {"species_list": species_list, "deployments": deployments, "taxonomy": taxonomy}
        paths["classifier"] = classifier.run if classifier else None
        files = {name: path for name, path in self.files.items() if name not in reset}
        files |= {name: str(Path(path).resolve()) for name, path in paths.items() if path}
        return replace(self, files=files, **changes)


_SETTINGS_ADAPTER = TypeAdapter(SurveySettings)


def read_survey(store: RunStore) -> SurveySettings:
    stored = store.read_meta(_META_KEY, {"format": SURVEY_FORMAT})
    if stored["format"] not in range(1, SURVEY_FORMAT + 1):
        raise InputError(
            store.path,
            f"has survey settings of format {stored['format']}; this mfpipe reads up to {SURVEY_FORMAT}",
        )
    return _SETTINGS_ADAPTER.validate_python(stored)


def update_survey(run_directory: Path, **changes: Any) -> SurveySettings:
    """Validate and store `changes`, which are the arguments of `SurveySettings.with_changes`."""
    with RunStore.open(run_directory) as store:
        survey = read_survey(store).with_changes(**changes)
        requested_conf, stored_conf = changes.get("conf"), store.settings.conf
        if requested_conf is not None and requested_conf < stored_conf and not store.settings.boxes_given:
            raise UsageError(
                f"This run kept only boxes of confidence {stored_conf:g} or more. "
                f"For weaker ones, run detect-classify again with --conf {requested_conf:g}."
            )
        if changes.get("classifier") and Path(changes["classifier"].run) == run_directory.resolve():
            raise UsageError("--classifier takes another run. A run always uses its own verified tracks.")
        if changes.get("exclude_unlisted") and not survey.deployments:
            raise UsageError("--exclude-unlisted needs a deployments table; give it with --deployments.")
        arrange_deployments(survey.deployments, get_media_files(store.read_sources()))
        _validate_species_list(survey, store.recognizer_info or store.detector_info)
        _validate_classifier(changes.get("classifier"), store.recognizer_info or store.detector_info)
        values = _SETTINGS_ADAPTER.dump_python(survey, mode="json")
        store.write_meta(_META_KEY, {"format": SURVEY_FORMAT, **values})
    return survey


def validate_survey_inputs(
    *, media: Iterable[MediaFile] | None = None, model: ModelInfo | None = None, **changes: Any
) -> list[str]:
    """Raise now what `update_survey` would raise after a long run, and return warnings.

    `model` is the one that gives the labels: the recognizer, or the detector if there is none.
    """
    survey = SurveySettings().with_changes(**changes)
    warnings = []
    if media is not None:
        warnings += arrange_deployments(survey.deployments, list(media), survey.exclude_unlisted)[1]
    if model is not None:
        warnings += _validate_species_list(survey, model)
        _validate_classifier(survey.classifier, model)
    return warnings


def _validate_classifier(classifier: BorrowedClassifier | None, model: ModelInfo) -> None:
    if classifier and classifier.recognizer_digest != model.digest:
        raise InputError(
            classifier.run,
            f"used another recognizer (SHA-256 {classifier.recognizer_digest[:12]}) than this run's "
            f"{model.name} ({model.digest[:12]}), so its classifier does not fit.",
        )


def _validate_species_list(survey: SurveySettings, model: ModelInfo) -> list[str]:
    if not survey.species_list:
        return []
    site = match_species(survey.species_list, model.labels, survey.build_taxonomy(model.lineages))
    # A shipped model is expected to lack a site's species, and still reports their ancestors.
    if site.allowed == {NOT_AN_ANIMAL} and not model.requires_species_admission:
        error_message = f"has none of the classes of {model.name}, such as {', '.join(model.labels[:3])}."
        raise InputError(
            survey.files.get("species_list", "the species list"), " ".join([error_message, *site.notes])
        )
    return site.notes
