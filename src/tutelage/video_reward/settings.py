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
    """The share of each label's clips that are held out for testing."""
    updates: Count = 8000
    """Gradient steps."""
    batch_size: Annotated[Count, Field(le=4096)] = 32
    """Minibatch size, in clips."""
    learning_rate: Positive = 3e-3
    """Peak learning rate, before its cosine decay."""


class TransferSettings(VideoSettings):
    out: Path = Path("transfer.onnx")
    """The model's file; by default transfer.onnx. A sheet of examples goes beside it."""
    updates: Count = 4000
    """Gradient steps."""
    batch_size: Annotated[Count, Field(le=4096)] = 4
    """Minibatch size, in frames of each look."""
    learning_rate: Positive = 2e-3
    """Peak learning rate, before its cosine decay."""
    cycle_weight: Positive = 10.0
    """Weight of the cycle-consistency loss, which asks for a frame to survive the way there and back."""
    likeness_weight: NonNegative = 100.0
    """Weight of the pull towards the other look's most similar patches at each place. Lower it if the views differ."""


class DemoSettings(EnvSettings):
    out: Path = Path("clips")
    """The folder to fill; by default clips."""
    policy: OptionalName = None
    """A function of an observation, as module:name, in place of the environment's own script."""
    clips: Annotated[Count, Field(le=100_000)] = 200
    """Clips for each task. As many as all of those together show no task done."""
    frames: Annotated[Count, Field(ge=2, le=1000)] = 7
    """Frames in each clip, evenly spread over its episode."""
    size: Annotated[Count, Field(ge=16, le=1024)] = 64
    """Each frame is scaled to a square of this side."""
    seed: Annotated[Whole, Field(lt=10**7)] = 0
    """Decides the episodes and the action noise."""
