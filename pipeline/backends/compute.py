"""The device, precision and thread count with which a model runs."""

from dataclasses import dataclass

from mfpipe.pipeline.base.errors import UsageError

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")


@dataclass(frozen=True)
class Compute:
    device: str = "auto"
    precision: str = "auto"
    """int8 applies to quantized models. A recognizer without an int8 form treats it as auto."""
    threads: int | None = None
    """CPU threads for inference; None uses every core."""

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise UsageError(f"Unknown precision {self.precision!r}: use one of {', '.join(PRECISIONS)}.")
