"""The settings of `tutelage reward`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from tutelage.core.settings import Count, NonNegative, Number, OptionalName, Positive, Settings, Whole
from tutelage.envs.settings import EnvSettings


class VideoSettings(Settings):
    size: Annotated[Count, Field(ge=16, le=512, multiple_of=8)] = 64
    """Each frame is scaled to a square of this side."""
    seed: Annotated[Whole, Field(lt=2**31)] = 0
    """Decides the starting weights and every random choice."""


class ClassifierSettings(VideoSettings):
    out: Path = Path("reward.onnx")
    """The classifier's file; by default reward.onnx. Its confusion matrix goes beside it."""
    frames: Annotated[Count, Field(ge=2, le=64)] = 4
    """Frames that it sees of a clip, evenly spread from the first to the last."""
    held_out: Annotated[Number, Field(gt=0, lt=1)] = 0.1
    """The share of each label's clips that are only tested on."""
    updates: Count = 8000
    """Gradient steps."""
    batch_size: Annotated[Count, Field(le=4096)] = 32
    """Clips in each."""
    learning_rate: Positive = 3e-3
    """Step size of the optimiser at the start."""


class TransferSettings(VideoSettings):
    out: Path = Path("transfer.onnx")
    """The model's file; by default transfer.onnx. A sheet of examples goes beside it."""
    updates: Count = 4000
    """Gradient steps."""
    batch_size: Annotated[Count, Field(le=4096)] = 4
    """Frames of each look in each."""
    learning_rate: Positive = 2e-3
    """Step size of the optimisers at the start."""
    cycle_weight: Positive = 10.0
    """Weight of the loss that asks for a frame to survive the way there and back."""
    likeness_weight: NonNegative = 100.0
    """Weight of the pull towards the other look's likest patches at each place. Lower it if the views differ."""


class DemoSettings(EnvSettings):
    out: Path = Path("clips")
    """The folder to fill; by default clips."""
    policy: OptionalName = None
    """A function of an observation, as module:name, in place of the environment's own script."""
    clips: Annotated[Count, Field(le=100_000)] = 200
    """For each task. As many as all of those together show none done."""
    frames: Annotated[Count, Field(ge=2, le=1000)] = 7
    """Of each clip, evenly spread over its episode."""
    size: Annotated[Count, Field(ge=16, le=1024)] = 64
    """Each frame is scaled to a square of this side."""
    seed: Annotated[Whole, Field(lt=10**7)] = 0
    """Decides the episodes and the slips."""
