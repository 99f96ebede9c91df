"""Plays an exported policy with only onnxruntime and Gymnasium: python play_onnx.py policy.onnx ENV EPISODES"""

import json
import sys

import gymnasium
import numpy as np
import onnxruntime

TYPES = {"float": "float32", "double": "float64"}


def part_of(observation, name):
    """An input's name is the path to its part, such as observation/goal/0."""
    for key in name.split("/")[1:]:
        observation = observation[key if isinstance(observation, dict) else int(key)]
    return observation


def play(session, env, seed):
    inputs = {its.name: its for its in session.get_inputs()}
    repeat = int(session.get_modelmeta().custom_metadata_map["action_repeat"])
    memory = np.zeros(inputs["memory"].shape[1]) if "memory" in inputs else None
    (observation, info), total = env.reset(seed=seed), 0.0
    while True:
        feed = {}
        for name, its in inputs.items():
            value = {"memory": memory, "mask": info.get("action_mask")}.get(name, part_of(observation, name))
            kind = its.type.removeprefix("tensor(").removesuffix(")")
            feed[name] = np.array([value], TYPES.get(kind, kind))
        outputs = {
            its.name: batch[0] for its, batch in zip(session.get_outputs(), session.run(None, feed), strict=True)
        }
        if not outputs["sound"]:
            raise ValueError(f"The policy cannot act on {observation}.")
        action, memory = outputs["action"], outputs.get("next_memory")
        for _ in range(repeat):
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            if terminated or truncated:
                return total


if __name__ == "__main__":
    path, env_id, episodes = sys.argv[1:]
    session, env = onnxruntime.InferenceSession(path), gymnasium.make(env_id)
    print(json.dumps([play(session, env, seed) for seed in range(int(episodes))]))
