"""Reading a video file as a player shows it: by time, the right way up, and only if it is whole."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import av.logging
import numpy as np
from av.container import InputContainer

from tutelage.media.frames import resized

ROUNDING = 0.001
"""Seconds by which a frame may seem late, as Matroska stores whole milliseconds."""
SIGNS_OF_DAMAGE = ("File ended prematurely", "Packet corrupt", "partial file")
"""Warnings that FFmpeg logs before it goes on as if the file were whole."""
GIF_PADDING = 32
"""Bytes that some programs leave after the end of a GIF."""
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class DamagedVideoError(Exception):
    """A video file that has no frames, or was cut short."""


def read_frames(path: Path, count: int, side: int) -> np.ndarray:
    """Returns the frames on show at evenly spread times from a video's start to its end, squeezed into squares."""
    seconds, length = _duration_and_length(path)
    times = np.linspace(0, seconds, count)[:-1] + ROUNDING
    chosen: list[np.ndarray] = []
    with _opened(path) as container:
        frames = _decoded(container)
        if (shown := next(frames, None)) is None:
            raise DamagedVideoError("it has no pictures")
        start = shown.time or 0.0
        for number, frame in enumerate(frames, 1):
            time = number * seconds / length if frame.time is None else frame.time - start
            if due := int((times < time).sum()) - len(chosen):
                chosen += [resized(_upright(shown), (side, side))] * due
            shown = frame
        chosen += [resized(_upright(shown), (side, side))] * (count - len(chosen))
    return np.stack(chosen)


def _decoded(container: InputContainer) -> Iterator[av.VideoFrame]:
    for packet in container.demux(container.streams.video[0]):
        # Theora repeats a frame by an empty packet, which its decoder refuses.
        if packet.size or _is_flush(packet):
            yield from packet.decode()


def _is_flush(packet: av.Packet) -> bool:
    """Whether this is the empty packet with which PyAV ends a stream."""
    return not packet.size and packet.pts is None


def _duration_and_length(path: Path) -> tuple[float, int]:
    """Returns a video's seconds and its count of frames, found without decoding. Refuses a file that was cut short."""
    starts: list[float] = []
    ends: list[float] = []
    with _ffmpeg_warnings() as warnings, _opened(path) as container:
        if not container.streams.video:
            raise DamagedVideoError("it has no pictures")
        if _lacks_its_end(path, container.format.name):
            raise DamagedVideoError("it is cut short")
        for packet in container.demux(video=0):
            if not _is_flush(packet) and not packet.is_discard:
                stamp = packet.dts if packet.pts is None else packet.pts
                previous_end = ends[-1] if ends else 0.0
                starts.append(previous_end if stamp is None else float(stamp * packet.time_base))
                ends.append(starts[-1] + float((packet.duration or 0) * packet.time_base))
    if any(sign in text for *_, text in warnings for sign in SIGNS_OF_DAMAGE):
        raise DamagedVideoError("it is cut short or damaged")
    if not starts:
        raise DamagedVideoError("it has no pictures")
    last = int(np.argmax(starts))
    # Where the file does not say how long the last frame is shown, it gets the shortest time that another does.
    last_duration = ends[last] - starts[last] or min(np.diff(np.unique(starts)), default=0.0)
    return starts[last] + last_duration - min(starts), len(starts)


def _lacks_its_end(path: Path, kind: str) -> bool:
    """Whether a file is truncated, by what it says of its own end, for the formats where FFmpeg does not notice."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match kind:
            case "gif":  # it ends with an empty block and a semicolon
                return b"\0;" not in data[-GIF_PADDING:]
            case "ogg":  # its last page is flagged as that, and lists the lengths of its segments
                page = data[data.rfind(b"OggS\0") :]
                segments = page[27 : 27 + int.from_bytes(page[26:27])]
                return len(page) < 27 + len(segments) + sum(segments) or not page[5] & 0x04
            case "avi":  # it starts with its size, unless that was not known
                return len(data) < int.from_bytes(data[4:8], "little") < 0xFFFFFFFF
            case "asf":  # its size is among its properties
                place = data.find(ASF_FILE_PROPERTIES) + 40
                return len(data) < int.from_bytes(data[place : place + 8], "little")
            case "flv":  # a tag's length stands both before and after it
                length = int.from_bytes(data[-4:])
                return int.from_bytes(data[-3 - length : -length]) + 11 != length
    return False


def _upright(frame: av.VideoFrame) -> np.ndarray:
    """Applies the rotation and the mirroring that phones store beside their frames."""
    image = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    # The pixel at (x, y) belongs at (a x + c y, b x + d y).
    a, b, _, c, d, *_ = struct.unpack("9i", matrix)
    x_scale, y_scale = a, d
    if abs(b) > abs(a):
        image = image.swapaxes(0, 1)
        x_scale, y_scale = c, b
    return np.ascontiguousarray(image[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1])


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    """Opens a video. FFmpeg is given the open file, because it would take some names for URLs."""
    with path.open("rb") as file, av.open(file, "r") as container:
        yield container


@contextmanager
def _ffmpeg_warnings() -> Iterator[list[tuple[int, str, str]]]:
    level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as warnings:
            yield warnings
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeats)
