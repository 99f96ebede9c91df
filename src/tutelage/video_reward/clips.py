"""Folders of videos, read as a few small frames of each."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from rich.console import Console
from rich.progress import track

from tutelage.core.errors import UsageError
from tutelage.media.decoding import DamagedVideoError, read_frames
from tutelage.media.video import write_video
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

SUFFIXES = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv", ".3gp", ".gif")
MOST_BYTES = 2**33
MOST_NAMED = 20
NARROWEST = 128


def clips_in(folder: Path) -> list[Path]:
    """Returns the videos in a folder, at any depth, leaving hidden files out."""
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    files = sorted(path for path in folder.rglob("*") if not path.is_dir() and not is_hidden(path.relative_to(folder)))
    if others := [path for path in files if path.suffix.lower() not in SUFFIXES]:
        logger.warning("%d files are left out as they are not videos, such as %s.", len(others), others[0])
    if len(others) == len(files):
        raise UsageError(f"{folder} holds no videos ({', '.join(SUFFIXES)}).")
    return [path for path in files if path.suffix.lower() in SUFFIXES]


def is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.parts)


def read_clips(paths: Sequence[Path], frames: int, side: int, progress: bool) -> np.ndarray:
    """Returns evenly spread frames of each video, shaped (clip, frame, side, side, 3)."""
    shape = (len(paths), frames, side, side, 3)
    if math.prod(shape) > MOST_BYTES:
        settings = f"{option('size')} and {option('frames')}"
        raise UsageError(f"{len(paths):,} clips need over {MOST_BYTES >> 30} GB at this {settings}.")
    clips = np.empty(shape, np.uint8)
    problems = []
    for number, path in enumerate(track(paths, "Reading", console=Console(stderr=True), disable=not progress)):
        try:
            clips[number] = read_frames(path, frames, side)
        except (av.FFmpegError, OSError, LookupError, DamagedVideoError) as error:
            problems.append(f"  {path}: {getattr(error, 'strerror', None) or error}")
            if len(problems) == MOST_NAMED:
                break
    if problems:
        raise UsageError("\n".join(["These clips cannot be read. Mend or remove them:", *problems]))
    return clips


def write_clip(path: Path, frames: np.ndarray, fps: float) -> None:
    """Writes a video. Tiny frames are enlarged, or the codec's coarse grid of colours would smear them."""
    scale = math.ceil(NARROWEST / frames.shape[2])
    write_video(path, frames.repeat(scale, 1).repeat(scale, 2), fps)
