"""The arm: baselines, speed, and TD3 from the true reward, from the camera and from clips. Always geometric success."""

import shutil
import time

import gymnasium
import numpy as np
from harness import HERE, RUNS, Results, table
from PIL import Image

import tutelage
from tutelage.media.video import tiled

ARM, FILES, EPISODES = "tutelage/Arm-v0", RUNS / "arm", 2000
SIDEWAYS = [f"{verb}_{way}" for verb in ("push", "pull") for way in ("left_to_right", "right_to_left")]
CASES = {
    "true reward": {},
    "camera": {"env_args": {"observation": "pixels"}},
    "video reward": {"video_reward": FILES / "robot.onnx"},
    "second look": {"video_reward": FILES / "human.onnx"},
    "second look, transferred": {"video_reward": FILES / "human.onnx", "frame_transfer": FILES / "transfer.onnx"},
}
CONTROLS = {"held-out phrasings": {"env_args": {"held_out": True}}, "shuffled": {"shuffle_instructions": True}}


def scored(policy, episodes=EPISODES, **options):
    result = tutelage.evaluate(policy, episodes=episodes, workers=0, **options)
    by_task = {task: round(rate, 3) for task, rate in result.task_success.items()}
    return {"success": result.success_rate, "return": round(result.return_mean, 3), "tasks": by_task}


def timed(function, *arguments, **keywords):
    started = time.perf_counter()
    return function(*arguments, progress=False, **keywords), round(time.perf_counter() - started)


def filmed_episodes_per_second():
    env, started = gymnasium.make(ARM).unwrapped, time.perf_counter()
    for seed in range(500):
        env.reset(seed=seed)
        env.step(env.scripted_action())
        env.render_step(np.linspace(0, 1, 8), 64)
    return round(500 / (time.perf_counter() - started))


def clips(look):
    shutil.rmtree(FILES / look, ignore_errors=True)
    seed = 100_000 * (look == "human")  # other episodes, so that no frame has a twin in the other look
    counts, seconds = timed(tutelage.demos, ARM, out=FILES / look, env_args={"look": look}, seed=seed, workers=0)
    return {"clips": sum(counts.values()), "seconds": seconds}


def fresh(name):
    for suffix in (".onnx", ".png"):
        (FILES / name).with_suffix(suffix).unlink(missing_ok=True)
    return FILES / f"{name}.onnx"


def classifier(look):
    result, seconds = timed(tutelage.train_reward, FILES / look, out=fresh(look))
    return {"accuracy": round(result.accuracy, 3), "seconds": seconds}


def transfer():
    return {"seconds": timed(tutelage.train_transfer, FILES / "robot", FILES / "human", out=fresh("transfer"))[1]}


def trained(name):
    out = FILES / name.replace(",", "").replace(" ", "-")
    run = tutelage.train("td3", ARM, out=out, progress=False, workers=0, eval_every=0, **CASES[name])
    result = {"steps": run.steps, "seconds": round(run.seconds), **scored(run)}
    controls = CONTROLS if "video_reward" not in CASES[name] else {}
    return result | {control: scored(run, **options) for control, options in controls.items()}


def gallery():
    frames, captions = [], []
    for look, task in [("robot", "push_left_to_right"), ("robot", "put_into"), ("human", "hold_behind")]:
        env = gymnasium.make(ARM, look=look).unwrapped
        sentence = env.reset(seed=4, options={"task": task})[0]["instruction"]
        env.step(env.scripted_action())
        for frame in env.render_step([0, 0.3, 0.5, 1], 640):
            frames.append(np.asarray(Image.fromarray(frame).resize((320, 320), Image.Resampling.LANCZOS)))
        captions += [sentence, "", "", ""]
    Image.fromarray(tiled(frames, captions, columns=4)).save(HERE.parent / "docs" / "arm.jpg", quality=88)
    return len(frames)


if __name__ == "__main__":
    results = Results("arm", __doc__)
    results.measure("speed", filmed_episodes_per_second)
    rows = {name: results.measure(name, scored, name, env=ARM) for name in ("random", "scripted")}
    for look in ("robot", "human"):
        results.measure(f"clips {look}", clips, look)
        results.measure(f"classifier {look}", classifier, look)
    results.measure("cyclegan", transfer)
    rows |= {name: results.measure(f"td3 {name}", trained, name) for name in CASES}
    rows |= {
        f"{name}, {control}": its[control]
        for name, its in rows.items()
        for control in CONTROLS
        if control in (its or ())
    }
    table(
        ["", "Success", "Worst task", "Left and right", "Return", "Seconds"],
        [
            [
                name,
                its["success"],
                min(its["tasks"].values()),
                round(np.mean([its["tasks"][task] for task in SIDEWAYS]), 3),
                its["return"],
                its.get("seconds", ""),
            ]
            for name, its in rows.items()
            if its
        ],
    )
    stored = results.stored()
    costs = [["Filmed episodes/s: scripted, in 8 frames of 64x64", stored.get("speed")]]
    for look in ("robot", "human"):
        costs += [
            [f"classifier of the {look} look: {key}", value]
            for key, value in stored.get(f"classifier {look}", {}).items()
        ]
    table(["", ""], [*costs, ["frame transfer: seconds", stored.get("cyclegan", {}).get("seconds")]])
    results.measure("gallery", gallery)
