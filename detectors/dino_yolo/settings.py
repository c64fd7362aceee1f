"""The settings of the DINOv2 detector, as presets and `model.json` hold them."""

from pydantic import Field

from mfpipe.detectors.dino_yolo.shapes import MAX_STRIDE
from mfpipe.pipeline.training.augmentation import Appearance
from mfpipe.pipeline.training.loop import Optimizer
from mfpipe.pipeline.training.presets import Settings
from mfpipe.pipeline.training.teachers import DetectorTeacher


class Tuning(Settings):
    """How a preset that `continues` a detector learns its update for a site."""

    augmented_copy_count: int = Field(default=3, ge=0)
    """For each frame."""
    max_image_count: int = Field(default=480, gt=0)
    """Frames and copies together. The features of each take about 3 MB."""
    min_similarity_range: tuple[float, float] = (0.84, 0.88)
    """The bounds of the cosine similarity to a training frame from which the update applies in full."""


class DinoYoloSettings(Settings):
    architecture: str
    backbone: str
    pretrained: bool = True
    initial_model: str | None = None
    """A trained model with the same layers, whose weights training starts from."""
    tuning: Tuning | None = None
    site_update_count: int = Field(default=0, ge=0)
    """How many times the model was continued."""
    taps: tuple[int, ...] = Field(min_length=1)
    """The blocks, counted from 1, whose outputs feed the head. Later blocks are dropped."""
    frozen_blocks: int = Field(ge=0)
    skipped_blocks: int = Field(default=0, ge=0)
    """The first blocks keep the weights of `initial_model`, which saves their backward pass."""
    lora_rank: int | None = Field(default=None, gt=0)
    channels: int = Field(default=96, gt=0)
    image_size: int = Field(default=448, ge=2 * MAX_STRIDE)
    min_image_size: int | None = Field(default=None, ge=2 * MAX_STRIDE)
    """Footage smaller than `image_size` keeps its resolution, but is enlarged to at least this size."""
    training_image_size: int | None = Field(default=None, ge=2 * MAX_STRIDE)
    """A smaller input for training only, which gives more steps in the same time."""
    zoom: float = Field(default=1.5, ge=1)
    mosaic_fraction: float = Field(default=0.0, ge=0, le=1)
    """The fraction of samples that are a grid of 4 or 9 downscaled frames."""
    school_fraction: float = Field(default=0.0, ge=0, le=1)
    """The fraction of samples into which copies of annotated animals are pasted as a school."""
    appearance: Appearance = Appearance()
    optimizer: Optimizer = Optimizer()
    max_frames_per_video: int | None = Field(default=None, gt=0)
    teachers: tuple[DetectorTeacher, ...] = ()
    partial_background_weight: float = Field(default=0.5, gt=0, le=1)
    """The weight of the background loss in partly annotated data sets."""
    default_conf: float | None = Field(default=None, gt=0, lt=1)
    """The model's confidence threshold. None chooses it on the validation recordings."""
    cached_pictures: int | None = Field(default=None, gt=0)
    """With a frozen backbone: encode at most this many augmented images once, and train on those."""
    refit: bool = False
