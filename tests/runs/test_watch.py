import av
import numpy as np
import probes
import pytest
from helpers import train
from PIL import Image

import tutelage


def frames(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode(video=0)]


def test_a_video_has_a_frame_for_each_step_and_moves(pole_run):
    film = frames(pole_run.watch(out="pole.mp4", seed=3, workers=1))
    pause = 25
    assert len(film) == pole_run.evaluate(episodes=1, seed=3).lengths[0] + 1 + pause
    assert film[0].shape == (422, 600, 3) and abs(film[0] - film[-1])[:400].max() > 100


def test_copies_are_tiled_in_a_gif():
    image = Image.open(tutelage.watch("random", env="tutelage/CartPole-v0", copies=4, out="Tiles.GIF"))
    assert image.size == (1202, 524) and image.n_frames > 5


def test_an_environment_that_cannot_render_is_plotted():
    options = {"env": probes.Recall, "workers": 0}
    path = tutelage.watch("random", **options)
    assert path.suffix == ".png" and len(np.unique(Image.open(path))) > 50
    film = frames(tutelage.watch("random", out="plot.mp4", **options))
    assert film[0].mean() > film[-1].mean()


def test_so_is_one_whose_rendering_fails(caplog):
    class Dark(probes.Counter):
        metadata = {"render_modes": ["rgb_array"]}

        def render(self):
            raise RuntimeError("no OpenGL")

    assert tutelage.watch("random", env=Dark, workers=0).suffix == ".png"
    assert "no OpenGL" in caplog.text


@pytest.mark.slow
def test_a_video_for_each_evaluation():
    run = train("ppo", "tutelage/CartPole-v0", steps=300, eval_every=200, video=True, video_copies=2)
    steps = [row["step"] for row in run.metrics if "eval/return" in row]
    assert [int(path.stem) for path in sorted(run.path.glob("videos/*.mp4"))] == steps


def test_a_run_ends_with_its_learning_curve(pole_run):
    assert Image.open(pole_run.path / "curve.png").size == (880, 495)


@pytest.mark.slow
def test_charts_of_worlds_and_of_small_observation_spaces(pole_run):
    for env in ("tutelage/Pendulum-v0", "tutelage/Pusher-v0", probes.Match):
        path = train("ppo", env, None, steps=100).chart()
        assert Image.open(path).size == (1100, 462) and len(np.unique(Image.open(path))) > 50
    with pytest.raises(tutelage.UsageError, match="one or two bounded numbers"):
        pole_run.chart()


def test_live_needs_a_display(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    with pytest.raises(tutelage.UsageError, match="cannot open a window"):
        tutelage.watch("random", env="tutelage/CartPole-v0", live=True)
