"""Text in observations, tasks, relabelling, and recorded actions."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import assert_resumes_exactly, cli, train, watch_learning
from told import Slider, make_encoder

import tutelage
from tutelage.guides.relabel import Relabelling
from tutelage.util.text_encoder import DEFAULT_ENCODER, TOKENS, UNIT, sentence_encoder

TD3 = {"relabel": True, "refine": 1, "gamma": 0, "learning_rate": 0.003}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("text") / "encoder")


@pytest.fixture(scope="module")
def run(encoder, tmp_path_factory):
    return train("td3", Slider, tmp_path_factory.mktemp("told") / "run", steps=2500, text_encoder=encoder, **TD3)


def test_tokens_keep_their_order_and_a_long_sentence_still_fits(encoder):
    encode = sentence_encoder(encoder).encode
    there, back = encode("left to right"), encode("right to left")
    assert (there[:3] == back[2::-1]).all() and (there[0] != there[2]).any() and not there[3:].any()
    assert np.sqrt((there[0].astype(float) ** 2).mean()) == pytest.approx(UNIT, rel=0.01)
    assert (encode("left left " * (TOKENS - 1) + "right right") == encode("left " * (TOKENS - 1) + "right")).all()


def test_a_policy_tells_instructions_apart_by_word_order_alone(run, capfd):
    assert run.evaluate(episodes=30).task_success == {"left": 1, "right": 1, "stay": 1}
    assert run.evaluate(episodes=30, shuffle_instructions=True).success_rate == 0
    assert run.evaluate(episodes=3, say="from left to right").task_success == {"right": 1}
    assert tutelage.load(run).act({"instruction": "go from right to left", "place": [0.0]}) < -0.5
    assert "  left " in cli(capfd, "eval", run, "--tasks", "LEFT").out
    assert "Did you mean right?" in cli(capfd, "eval", run, "--tasks", "rigth").err


@pytest.mark.slow
def test_a_blend_is_drawn_and_any_sentence_is_filmed(run):
    assert run.chart(blend=["go from right to left", "stay"], out="blend.png").stat().st_size > 20_000
    assert run.watch(say="please stay", out="said.gif").exists()


def test_a_policy_refuses_an_encoder_that_has_changed(run, encoder):
    other = make_encoder("other", seed=1)
    with pytest.raises(tutelage.UsageError, match=r"does not fit.*read by"):
        run.evaluate(text_encoder=other)
    shutil.rmtree(other)
    with pytest.raises(tutelage.UsageError, match="needs a tokenizer"):
        run.evaluate(text_encoder=".")


@pytest.mark.parametrize("length", [1, 3])
def test_relabelled_rewards_are_true_and_weights_undo_the_boost(length, monkeypatch):
    batches = []
    watch_learning(monkeypatch, lambda _, batch: batches.append(batch), learns=False)
    settings = {"text_encoder": "code", "relabel": True, "env_args": {"length": length}, "warmup_steps": 3000}
    train("td3", Slider, steps=4000, tasks=["left", "stay"], **settings)
    code, place, reward, last, weights = (
        np.concatenate([pick(batch) for batch in batches]).reshape(-1, *shape)
        for pick, shape in [
            (lambda batch: batch.steps.observation["observation/instruction"][:, 0], [3]),
            (lambda batch: batch.steps.observation["observation/place"][:, 1], []),
            (lambda batch: batch.steps.reward[:, 1], []),
            (lambda batch: batch.steps.last[:, 1], []),
            (lambda batch: batch.weights, []),
        ]
    )
    left, right, stay = code.T.astype(bool)
    assert not right.any() and (reward == last * (left * (place < -0.5) + stay * (abs(place) <= 0.5))).all()
    chance = 0.25 if length == 1 else 0.0703 / 3  # that a mean of uniform actions is under -0.5, at a last step
    assert np.average(reward[left], weights=weights[left]) == pytest.approx(chance, rel=0.3)
    assert reward[left].mean() == pytest.approx(8 * chance / (1 + 7 * chance), rel=0.25)


def test_recorded_exploration_is_relabelled_for_a_subset_of_tasks(monkeypatch):
    options = {"env": Slider, "text_encoder": "code", "workers": 0}
    tutelage.evaluate("random", episodes=100, record="explored.npz", tasks=["left"], **options)
    seen, transform = [], Relabelling.transform
    monkeypatch.setattr(
        Relabelling, "transform", lambda self, draw, rng: transform(self, draw, rng) or seen.append(draw)
    )
    watch_learning(monkeypatch, lambda *_: None, learns=False)
    train(
        "td3",
        Slider,
        steps=3,
        text_encoder="code",
        relabel=True,
        tasks=["right"],
        preload="explored.npz",
        envs=1,
        rollout_steps=2,
        updates_per_step=9,
    )
    assert (seen[0].rows["observation/instruction"][:, 0] == [0, 1, 0]).all()
    assert len(np.unique(seen[0].places)) > 50 and seen[0].rows["reward"][:, 1].any()


def test_recorded_actions_are_taken_again_and_their_rewards_checked(capfd):
    where = ["--env", "Pendulum-v1", "--workers", 0]
    first = cli(capfd, "eval", "random", *where, "--episodes", 3, "--seed", 5, "--record", "a.npz", "--json").json
    again = cli(capfd, "eval", "a.npz", *where, "--json")
    assert (again.status, again.json["rewards_differ"], again.json["returns"]) == (0, [], first["returns"])
    changed = cli(capfd, "eval", "a.npz", *where, "--env-arg", "g=9")
    assert changed.status == 1 and "in 3 episodes, first with seed 5" in changed.out
    assert "seeds 5 to 7" in cli(capfd, "eval", "a.npz", *where, "--episodes", 4).err
    assert "not those of" in cli(capfd, "eval", "a.npz", "--env", "CartPole-v1", "--workers", 0).err


def test_a_strangers_run_downloads_no_encoder(pole_run, capfd, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("it downloaded"))
    config = shutil.copytree(pole_run, Path("theirs")) / "config.toml"
    config.write_text(config.read_text().replace('text_encoder = "none"', 'text_encoder = "stranger/model"'))
    assert "you have not downloaded" in cli(capfd, "eval", "theirs").err


@pytest.mark.slow
def test_relabelled_text_resumes_exactly(encoder):
    assert_resumes_exactly("td3", Slider, 600, text_encoder=encoder, **TD3)


@pytest.mark.slow
def test_the_default_encoder_reads_a_minigrid_mission():
    name = "MiniGrid-Fetch-5x5-N2-v0"
    run = train("ppo", name, steps=200, text_encoder=DEFAULT_ENCODER)
    assert run.config["text_encoder"].startswith(f"{DEFAULT_ENCODER}@")
    policy, observation = tutelage.load(run), gymnasium.make(name).reset(seed=0)[0]
    assert policy.value(observation) != policy.value(observation | {"mission": "go and get a purple key"})
