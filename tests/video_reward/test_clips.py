"""Video files as cameras and editors write them."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import tutelage
from tutelage.media.video import write_video
from tutelage.video_reward.clips import read_clips

LEVELS = [0, 40, 80, *[120] * 12, 160, 200, *[240] * 4]
"""A film of 21 grey frames, with pauses."""


def grey(level):
    return np.full((32, 32, 3), level, np.uint8)


def encode(name, codec, frames, times=None, prepare=lambda container, stream: None, **options):
    with av.open(name, "w", **options) as container:
        stream = container.add_stream(codec, 25, width=frames[0].shape[1], height=frames[0].shape[0])
        stream.codec_context.pix_fmt = "rgb8" if codec == "gif" else "yuv420p"
        prepare(container, stream)
        for time, picture in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def levels_in(path, count):
    return read_clips([Path(path)], count, 16, False)[0].mean((1, 2, 3))


def test_frames_are_picked_by_time():
    frames = [grey(level) for level in LEVELS]
    write_video(Path("even.mp4"), frames, 25)
    write_video(Path("merged.gif"), frames, 25)
    changes = [0, 1, 2, 3, 15, 16, 17, 20]
    for name, codec in [("uneven.mp4", "libx264"), ("uneven.mkv", "libx264"), ("uneven.flv", "flv")]:
        encode(name, codec, [frames[time] for time in changes], changes)
    for path in Path().iterdir():
        assert levels_in(path, 11) == pytest.approx(LEVELS[::2], abs=4), path


def test_a_gif_keeps_a_fast_films_pace_and_its_last_frame():
    write_video(Path("film.gif"), map(grey, range(0, 240, 4)), 30)
    with Image.open("film.gif") as gif:
        milliseconds = sum(gif.seek(number) or gif.info["duration"] for number in range(gif.n_frames))
    assert milliseconds == pytest.approx(2000, abs=40) and levels_in("film.gif", 2)[-1] == 236


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_turned_or_mirrored_clip_is_read_the_right_way_up(turns, mirrored):
    upright = np.block([[grey(level)[..., 0] for level in row] for row in [(0, 80), (160, 240)]])
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -turns)

    def prepare(container, stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = encode("phone.mp4", "libx264", [np.dstack([stored] * 3)] * 2, prepare=prepare)
    assert read_clips([path], 2, 2, False)[0, 0, ..., 0].astype(int) == pytest.approx(
        upright[::32, ::32].astype(int), abs=4
    )


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {"live": "1"}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.avi", "mpeg4", {}),
        ("a.mpg", "mpeg1video", {}),
        ("a.wmv", "wmv2", {}),
        ("a.flv", "flv", {}),
        ("a.ogv", "libvpx", {}),
        ("a.gif", "gif", {}),
    ],
)
def test_a_clip_that_is_cut_short_is_named(name, codec, options):
    noise = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)
    path = encode(name, codec, list(noise), options=options)
    whole = path.read_bytes()
    assert len(levels_in(path, 4)) == 4
    for share in (0.5, 0.7, 0.9):
        path.write_bytes(whole[: int(share * len(whole)) + 1])
        with pytest.raises(tutelage.UsageError, match=f"{name}: it is cut short"):
            levels_in(path, 4)
    assert av.logging.get_level() is None


def test_a_tag_need_not_be_utf_8():
    def prepare(container, stream):
        container.metadata["title"] = stream.metadata["title"] = "caf_"

    path = encode("old.avi", "mpeg4", [grey(0), grey(200)], prepare=prepare)
    path.write_bytes(path.read_bytes().replace(b"caf_", "café".encode("latin-1")))
    assert b"caf\xe9" in path.read_bytes() and levels_in(path, 2) == pytest.approx([0, 200], abs=4)
