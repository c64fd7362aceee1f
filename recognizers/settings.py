"""The settings that MATANet and TSVT share. Defaults are the MATANet paper's."""

from typing import Literal

from pydantic import Field

from mfpipe.pipeline.base.records import NamingRule
from mfpipe.pipeline.training.augmentation import Appearance
from mfpipe.pipeline.training.loop import Optimizer
from mfpipe.pipeline.training.presets import Settings
from mfpipe.pipeline.training.teachers import DetectorTeacher
from mfpipe.recognizers.views import Views


class Augmentation(Settings):
    appearance: Appearance = Appearance()
    vertical_flip: bool = True
    rotation: float = Field(default=15, ge=0, le=180)
    box_jitter: float = Field(default=0.0, ge=0, le=0.5)
    """The maximum relative change in the ROI's width and height; its centre moves by half as much."""
    context_dropout: float = Field(default=0.0, ge=0, le=1)
    """How often a context view is swapped for another box's, so that the camera is no shortcut."""
    mixup: float = Field(default=0.0, ge=0, le=1)
    """The fraction of steps on which pairs of boxes are blended."""


class Loss(Settings):
    main: Literal["ce", "soft_label", "hxe"] = "ce"
    auxiliary: Literal["none", "level_wise", "soft_label", "hxe", "hmce"] = "none"
    weight: float = Field(default=1.0, ge=0)
    ranks: tuple[Literal["kingdom", "phylum", "class", "order", "family", "genus"], ...] = (
        "phylum",
        "class",
        "order",
        "family",
        "genus",
    )
    soft_label_beta: float = 10.0
    hxe_alpha: float = 0.1
    hmce_temperature: float = Field(default=0.1, gt=0)
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    logit_adjustment: float = Field(default=0.0, ge=0)
    """At 1, the model learns no preference for the classes that are common in training."""
    descendant_weight: float = Field(default=0.0, ge=0, le=1)
    """With `main: ce`, the part of a broad label's loss that any label below it satisfies."""


class Tuning(Settings):
    """How a preset that `continues` a recognizer fits its classifier."""

    max_boxes_per_label: int = Field(default=200, gt=0)
    """For each data set."""
    max_boxes_per_track: int = Field(default=6, gt=0)
    replay_weight: float = Field(default=0.2, ge=0)
    """The weight of keeping the initial scores of the stored prototypes, relative to the new boxes."""
    l2_penalty: float = Field(default=0.02, gt=0)
    """On the change of the classifier's weights."""
    descendant_weight: float = Field(default=0.75, ge=0, le=1)
    """As in Loss."""


class RecognizerSettings(Settings):
    architecture: str
    backbone: str
    pretrained: bool = True
    initial_model: str | None = None
    """A trained model with the same layers, whose weights training starts from."""
    tuning: Tuning | None = None
    frozen_blocks: int = Field(default=0, ge=0)
    lora_rank: int | None = Field(default=None, gt=0)
    drop_path: float = Field(default=0.0, ge=0, lt=1)
    views: Views = Views()
    mirror: bool = False
    """Also score the mirror image, at twice the cost."""
    loss: Loss = Loss()
    augmentation: Augmentation = Augmentation()
    optimizer: Optimizer = Optimizer()
    class_balance: float = Field(default=0.0, ge=0, le=1)
    """0 samples every box equally often, 1 every class."""
    recording_balance: float = Field(default=0.0, ge=0, le=1)
    """Within a class, 0 samples every box equally often, 1 every recording."""
    doubtful_share: float = Field(default=0.25, ge=0, lt=1)
    """The fraction of validation boxes, those of highest novelty, that are reported as an ancestor."""
    naming: NamingRule | None = None
    """Replaces the calibrated naming rule, for a model whose limits were chosen on other sites."""
    detector_teachers: tuple[DetectorTeacher, ...] = ()
    """Detectors whose boxes complete partly annotated data sets."""
    background_fraction: float = Field(default=0.0, ge=0, le=1)
    """The fraction of frames that give a random box without animals, labelled `not an animal`."""
    teacher: str | None = None
    """A recognizer with the same views, whose scores are learned too, on boxes of the labels that it has."""
    refit: bool = False
    """After calibrating on the validation recordings, train again on all of them."""
    refit_teacher: str | None = None
    """The teacher while refitting. Unlike `teacher`, it may have seen the validation recordings."""
