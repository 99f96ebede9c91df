"""Clips, the classifier, frame transfer, and rewards from them."""

from pathlib import Path

import av
import numpy as np
import pytest
from helpers import assert_resumes_exactly, cli, train
from told import Slider, make_classifier

import tutelage
from tutelage.envs.wrappers.video_reward import ClipClassifier, ImageModel
from tutelage.media.frames import FrameSampler
from tutelage.media.video import write_video
from tutelage.video_reward.clips import clips_in, read_clips, write_clip

PLAIN = {"env": Slider, "text_encoder": "none", "workers": 0}


def fading(count, height=20, width=30):
    return [np.full((height, width, 3), level, np.uint8) for level in np.linspace(0, 240, count).round()]


@pytest.mark.parametrize("count", [1, 2, 4, 9])
def test_few_frames_are_drawn_and_those_chosen_are_evenly_spread_over_any_length(count):
    for length in [*range(1, 60), 129, 200, 201, 256]:
        sampler, drawn = FrameSampler(count, (1, 1), expected=201), 0
        for time in range(length):
            frame = np.full((1, 1, 3), time, np.uint8)
            drawn += sampler.wants_next
            sampler.add(frame if sampler.wants_next else None)
        spacing = 0 if length == 201 else length / max(count - 1, 1)
        proper = np.linspace(length - 1, 0, count)[::-1]
        assert sampler.frames(frame)[:, 0, 0, 0] == pytest.approx(proper, abs=0.5 + spacing / 4)
        assert drawn <= 8 * count


def test_clips_of_any_format_size_and_rate_read_alike_and_a_bad_one_is_named():
    write_video(Path("clips/a.MP4"), fading(61, 33, 51), 30)
    write_video(Path("clips/deeper/b.gif"), fading(5), 2)
    with av.open("clips/c.webm", "w") as container:
        stream = container.add_stream("libvpx-vp9", 12, width=30, height=20)
        for frame in [*(av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in fading(9)), None]:
            container.mux(stream.encode(frame))
    Path("clips/._a.mp4").write_bytes(b"what macOS leaves")
    Path("clips/notes.txt").write_text("not a clip")
    levels = read_clips(clips_in(Path("clips")), 3, 16, False).mean((2, 3, 4))
    assert levels == pytest.approx(np.tile([0, 120, 240], (3, 1)), abs=5)
    Path("clips/empty.mov").touch()
    Path("clips/cut.mp4").write_bytes(Path("clips/a.MP4").read_bytes()[:200])
    with pytest.raises(tutelage.UsageError, match=r"cut.mp4: .*\n.*empty.mov: "):
        read_clips(clips_in(Path("clips")), 3, 16, False)


@pytest.mark.parametrize("length", [1, 200])
def test_the_reward_is_the_classifiers_even_where_it_is_wrong(length):
    options = PLAIN | {"episodes": 4, "env_args": {"length": length}, "tasks": ["left"]}
    right = tutelage.evaluate("scripted", video_reward=make_classifier("a.onnx", ["Left", "stay", "RIGHT"]), **options)
    assert right.return_mean == pytest.approx(1) and right.success_rate == 1
    mirrored = make_classifier("b.onnx", ["right", "stay", "left"])
    fooled = tutelage.evaluate("scripted", video_reward=mirrored, record="b.npz", **options)
    assert fooled.return_mean == pytest.approx(0, abs=1e-6) and fooled.success_rate == fooled.info["true_reward"] == 1
    recorded = np.load("b.npz")
    assert np.allclose(recorded["task_rewards"][recorded["last"], :2], [0, 1], atol=1e-6)


def test_true_rewards_cannot_be_preloaded_beside_a_classifier():
    tutelage.evaluate("random", record="true.npz", **PLAIN)
    with pytest.raises(tutelage.UsageError, match="same `video_reward`"):
        train("td3", Slider, video_reward=make_classifier("a.onnx"), preload="true.npz", steps=10)


def test_a_classifier_that_does_not_fit_is_refused(capfd):
    def error(*words, env="told:Slider"):
        result = cli(capfd, "eval", "random", "--env", env, "--text-encoder", "none", "--workers", 0, *words)
        assert result.status == 2
        return result.err

    Path("text.onnx").write_text("no model")
    assert "not a sound ONNX model" in error("--video-reward", "text.onnx")
    assert "Cannot read" in error("--video-reward", "absent.onnx")
    assert "has no label stay" in error("--video-reward", make_classifier("a.onnx", ["left", "none", "right"]))
    assert "gives 3 numbers, but has 2" in error("--video-reward", make_classifier("b.onnx", ["left", "right"]))
    assert "two labels or more" in error("--video-reward", make_classifier("c.onnx", ["left"]))
    assert "--video-label: left, right" in error("--video-reward", "a.onnx", env="CartPole-v1")
    assert "(batch, height, width, 3)" in error("--video-reward", "a.onnx", "--frame-transfer", "b.onnx")


def test_demos_are_filed_by_what_they_achieved_and_overwrite_nothing():
    counts = tutelage.demos(Slider, clips=4, size=24, workers=0, progress=False, tasks=["left", "right"])
    assert counts == {"left": 4, "right": 4, "none": 8}
    for label, third in [("left", 0), ("right", 2), ("none", 1)]:
        last = read_clips(clips_in(Path("clips", label)), 2, 24, False)[:, -1]
        assert (last.reshape(-1, 24, 3, 24).mean((1, 3)).argmax(1) == third).all()
    with pytest.raises(tutelage.UsageError, match="is not empty"):
        tutelage.demos(Slider)


@pytest.mark.slow
def test_a_video_reward_resumes_exactly_and_only_with_its_own_classifier():
    settings = {"text_encoder": "code", "relabel": True, "video_reward": make_classifier("a.onnx")}
    assert_resumes_exactly("td3", Slider, 600, **settings)
    make_classifier("a.onnx", changed="yes")
    with pytest.raises(tutelage.UsageError, match="rewarded by another"):
        tutelage.resume("whole", steps=1000)


@pytest.mark.slow
def test_a_classifier_learns_from_demos_and_has_a_class_for_nothing(capfd):
    tutelage.demos(Slider, clips=10, size=24, workers=0, progress=False, tasks=["left", "right"])
    Path("clips/none").rename("unused")
    found = cli(capfd, "reward", "train", "clips", "--size", 16, "--updates", 200, "--held-out", 0.3, "--json").json
    assert found["labels"] == ["left", "right", "none"] and found["confusion"] == [[3, 0, 0], [0, 3, 0], [0, 0, 3]]
    result = tutelage.evaluate("scripted", video_reward="reward.onnx", tasks=["left", "right"], **PLAIN)
    assert min(result.returns) > 0.8 and ClipClassifier(Path("reward.onnx"), None).frames == 4
    assert "exists" in cli(capfd, "reward", "train", "clips").err


@pytest.mark.slow
def test_frame_transfer_learns_a_change_of_colours_from_unpaired_frames():
    def frames(ground, thing, seed):
        pictures = np.tile(np.uint8(ground), (4, 16, 16, 1))
        for picture, (row, column) in zip(pictures, np.random.default_rng(seed).integers(12, size=(4, 2)), strict=True):
            picture[row : row + 4, column : column + 4] = thing
        return pictures

    ours, theirs = ((200, 200, 200), (230, 60, 40)), ((140, 100, 60), (240, 230, 60))
    for seed in range(30):
        write_clip(Path(f"ours/{seed}.mp4"), frames(*ours, seed), 4)
        write_clip(Path(f"theirs/{seed}.mp4"), frames(*theirs, 100 + seed), 4)
    model = ImageModel(tutelage.train_transfer("ours", "theirs", size=16, updates=1500, progress=False), 4, "")
    errors = abs(model(frames(*ours, 200)).astype(int) - frames(*theirs, 200))
    assert errors.mean() < 10 and errors[(frames(*ours, 200) != 200).any(-1)].mean() < 25
