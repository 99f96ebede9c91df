"""Frames to MP4, GIF or a window."""

import itertools
import math
import os
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tutelage.core.errors import UsageError
from tutelage.util.files import replacing
from tutelage.util.spelling import option

NARROWEST_TILE = 320
WIDEST_SHEET = 1600
FASTEST_GIF = 25
SHORTEST_GIF_DELAY = 2
"""The shortest duration of a frame, in hundredths of a second. Players stretch a shorter one to ten."""
CAPTION_HEIGHT = 22
REMARK_LINES, LINE_HEIGHT = 4, 16
DARK, LIGHT, GOLD = (36, 39, 46), (235, 235, 235), (244, 208, 120)


def tiled(
    frames: Sequence[np.ndarray], captions: Sequence[str], remarks: Sequence[str] = (), columns: int = 0
) -> np.ndarray:
    """Returns the frames in a grid, each over its caption and any remark. Tiny ones are enlarged without blur."""
    columns = columns or math.ceil(math.sqrt(len(frames)))
    rows = math.ceil(len(frames) / columns)
    height, width = frames[0].shape[:2]
    scale = min(math.ceil(NARROWEST_TILE / width), WIDEST_SHEET / columns / width)
    height, width = max(round(height * scale), 1), max(round(width * scale), 1)
    gap = 2 if len(frames) > 1 else 0
    pitch = height + CAPTION_HEIGHT + (REMARK_LINES * LINE_HEIGHT + 4 if remarks else 0)
    sheet = Image.new("RGB", (columns * (width + gap) - gap, rows * pitch), DARK)
    size = min(13, width // 22) or 1
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(size)
    for index, (frame, caption) in enumerate(zip(frames, captions, strict=True)):
        left, top = index % columns * (width + gap), index // columns * pitch
        resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BILINEAR
        sheet.paste(Image.fromarray(frame).resize((width, height), resampling), (left, top))
        pen.text((left + 6, top + height + CAPTION_HEIGHT / 2), caption, LIGHT, font, anchor="lm")
        remark = remarks[index] if remarks else ""
        for line, text in enumerate(_wrapped(remark, round(1.9 * width / size))):
            pen.text((left + 6, top + height + CAPTION_HEIGHT + line * LINE_HEIGHT), text, GOLD, font)
    return np.asarray(sheet)


def _wrapped(remark: str, characters: int) -> list[str]:
    """Wraps a remark into lines. A long one is shortened so that its last line still shows."""
    start, _, end = remark.rpartition("\n")
    ending = textwrap.wrap(end, max(characters, 8), max_lines=REMARK_LINES // 2)
    return textwrap.wrap(start, max(characters, 8), max_lines=REMARK_LINES - len(ending)) + ending


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    with replacing(path) as partial:
        if path.suffix.lower() == ".gif":
            images = _gif_images(iter(frames), fps)
            next(images).save(partial, "GIF", save_all=True, append_images=images, loop=0)
        else:
            _write_mp4(partial, iter(frames), fps)


def show(frames: Iterable[np.ndarray], fps: float, title: str) -> None:
    """Plays frames in a window until they end or it is closed."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    try:
        pygame.display.init()
        if pygame.display.get_driver() == "offscreen":
            raise pygame.error("no display")
    except pygame.error as error:
        live = option("live", True)
        raise UsageError(f"{live} cannot open a window ({error}). Leave it out to write a video.") from None
    clock = pygame.time.Clock()
    window = None
    try:
        pygame.display.set_caption(title)
        for frame in frames:
            window = window or pygame.display.set_mode(frame.shape[1::-1])
            window.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
            pygame.display.flip()
            if any(event.type == pygame.QUIT for event in pygame.event.get()):
                return
            clock.tick(fps)
    finally:
        pygame.display.quit()


def _write_mp4(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    first = next(frames)
    with av.open(str(path), "w", format="mp4", options={"movflags": "faststart"}) as container:
        rate = Fraction(fps).limit_denominator(1000)
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "20"})
        codec = stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in first.shape[:2])  # H.264 needs even sides
        codec.pix_fmt = "yuv420p"
        for frame in itertools.chain([first], frames):
            even = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], mode="edge")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())


def _gif_images(frames: Iterator[np.ndarray], fps: float) -> Iterator[Image.Image]:
    """Yields every nth frame and the last, each with its duration.

    A GIF counts in hundredths of a second. Rounding the times, and not the durations, keeps it from drifting.
    """
    stride = math.ceil(fps / FASTEST_GIF)
    numbered = enumerate(itertools.chain(frames, [None]))
    shown_until = 0
    for (number, frame), (_, next_frame) in itertools.pairwise(numbered):
        if frame is not None and (number % stride == 0 or next_frame is None):
            end = number + (1 if next_frame is None else stride)
            hundredths = max(round(100 * end / fps) - shown_until, SHORTEST_GIF_DELAY)
            shown_until += hundredths
            image = Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
            image.info["duration"] = 10 * hundredths
            yield image
