"""PPO on Pong: its speed beside Stable-Baselines3's CnnPolicy, which needs a quiet machine, and its score."""

import shutil
import tempfile
import time

import numpy as np
from harness import RUNS, Results, table

import tutelage

PONG = "ALE/Pong-v5"
ENVS, ROLLOUT, BATCH, EPOCHS = 8, 128, 256, 4
SETTINGS = {"steps": 3_500_000, "epochs": 3, "clip": 0.1, "learning_rate": 4e-4, "gamma": 0.98, "gae_lambda": 0.9}


def our_speed():
    settings = {"envs": ENVS, "rollout_steps": ROLLOUT, "batch_size": BATCH, "epochs": EPOCHS, "eval_every": 0}
    with tempfile.TemporaryDirectory() as out:
        rows = tutelage.train("ppo", PONG, steps=10 * ENVS * ROLLOUT, out=out, progress=False, **settings).metrics
    return round((rows[-1]["step"] - rows[1]["step"]) / (rows[-1]["time/seconds"] - rows[1]["time/seconds"]))


def peer_speed(threads, processes):
    import ale_py  # noqa: F401  (it registers the games)
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    torch.set_num_threads(threads)
    kind = SubprocVecEnv if processes else DummyVecEnv
    env = VecFrameStack(make_atari_env(f"ale_py:{PONG}", ENVS, env_kwargs={"frameskip": 1}, vec_env_cls=kind), 4)
    model = PPO("CnnPolicy", env, n_steps=ROLLOUT, batch_size=BATCH, n_epochs=EPOCHS, device="cpu")
    model.learn(ENVS * ROLLOUT)
    started = time.perf_counter()
    model.learn(3 * ENVS * ROLLOUT, reset_num_timesteps=False)
    speed = 3 * ENVS * ROLLOUT / (time.perf_counter() - started)
    env.close()
    return round(speed)


def follow_the_ball(picture):
    """The paddle is in columns 73 to 75, and the court in rows 14 to 76."""
    court = abs(np.int16(picture[14:77]) - picture[40, 4]) > 20
    paddle, ball = np.nonzero(court[:, 74])[0], np.nonzero(court[:, 12:73])[0]
    gap = (ball.mean() if len(ball) else 31) - (paddle.mean() if len(paddle) else 31)
    return 0 if abs(gap) < 3 else 3 if gap > 0 else 2


def scored(policy, **options):
    return tutelage.evaluate(policy, episodes=20, **options).return_mean


def trained():
    run = tutelage.train("ppo", PONG, out=RUNS / "pong", eval_every=0, **SETTINGS)
    result = {"score": scored(run), "steps": run.steps, "minutes": round(run.seconds / 60, 1)}
    shutil.rmtree(run.path)
    return result


if __name__ == "__main__":
    results = Results("atari", __doc__)
    results.measure("speed tutelage", our_speed)
    for threads, processes in ((2, False), (2, True), (1, False)):
        results.measure(
            f"speed stable_baselines3, {threads} threads{', subprocesses' * processes}", peer_speed, threads, processes
        )
    for name, policy in (("random", "random"), ("scripted", follow_the_ball)):
        results.measure(f"score {name}", scored, policy, env=PONG)
    results.measure("score ppo", trained)
    rows = [[name, found] for name, found in results.stored().items() if name not in ("machine", "score ppo")]
    rows += [[f"score ppo: {key}", value] for key, value in results.stored().get("score ppo", {}).items()]
    table(["Pong", "Steps/s, or the score"], rows)
