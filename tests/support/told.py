"""An environment with instructions, and tiny ONNX models whose answers are known."""

import json
import string
from pathlib import Path

import gymnasium
import numpy as np
import onnx
from gymnasium import spaces
from onnx import TensorProto, helper, numpy_helper

WORDS = ["[UNK]", "go", "from", "to", "left", "right", "please", "stay"]


class Slider(gymnasium.Env):
    """Moves a bright bar. Only every other scene admits staying."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space = spaces.Dict(
        instruction=spaces.Text(40, charset=string.printable), place=spaces.Box(-9, 9, (1,))
    )
    action_space = spaces.Box(-1, 1, (1,))
    instructions = {
        "left": ["go from right to left", "please go from right to left"],
        "right": ["go from left to right", "please go from left to right"],
        "stay": ["stay"],
    }

    def __init__(self, length=1, render_mode=None, api_key=""):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task = (options or {}).get("task") or str(self.np_random.choice(list(self.instructions)))
        self.fitting = ["left", "right"] + ["stay"] * int(self.task == "stay" or self.np_random.integers(2))
        self.sentence, self.place, self.time = str(self.np_random.choice(self.instructions[self.task])), 0.0, 0
        return self.observe(), {"task": self.task, "task_rewards": dict.fromkeys(self.fitting, 0.0)}

    def step(self, action):
        self.place, self.time = self.place + float(action[0]) / self.length, self.time + 1
        over, done = self.time == self.length, "left" if self.place < -0.5 else "right" if self.place > 0.5 else "stay"
        rewards = {task: float(over and task == done) for task in self.fitting}
        info = {"task": self.task, "task_rewards": rewards, "is_success": bool(rewards[self.task])}
        return self.observe(), rewards[self.task], over, False, info

    def observe(self):
        return {"instruction": self.sentence, "place": np.array([self.place], np.float32)}

    def scripted_action(self):
        return np.array([{"left": -0.8, "right": 0.8, "stay": 0.0}[self.task]], np.float32)

    def render(self):
        frame = np.zeros((24, 24, 3), np.uint8)
        frame[:, 8 * (1 + (self.place > 0.5) - (self.place < -0.5)) :][:, :8] = 255
        return frame


def save_model(path, nodes, given, wanted, arrays, **metadata):
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "test", [helper.make_tensor_value_info(*given)], [wanted], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return str(path)


def floats(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def make_encoder(folder, seed=0):
    """A table of word vectors."""
    folder = Path(folder)
    folder.mkdir()
    vocabulary = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    (folder / "tokenizer.json").write_text(
        json.dumps({"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary})
    )
    table = np.random.default_rng(seed).normal(size=(len(WORDS), 128)).astype(np.float32)
    lookup = helper.make_node("Gather", ["table", "input_ids"], ["vectors"])
    given = ("input_ids", TensorProto.INT64, ["batch", "tokens"])
    save_model(folder / "model.onnx", [lookup], given, floats("vectors"), {"table": table})
    return str(folder)


def make_classifier(path, labels=("left", "stay", "right"), **metadata):
    """As a user's might be: floats with the colours first, and logits. Label i is the last frame's bright third i."""
    weights = np.zeros((3, 2, 3, 3, 3), np.float32)
    weights[0, -1, 0] = 20 * np.eye(3)
    nodes = [helper.make_node("Flatten", ["film"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["logits"])]
    weights = np.repeat(np.repeat(weights, 2, 2), 2, 3) / 4
    given = ("film", TensorProto.FLOAT, ["batch", 3, 2, 6, 6])
    Path(path).with_suffix(".txt").write_text("\r\n".join(labels) + "\r\n", encoding="utf-8-sig", newline="")
    return save_model(path, nodes, given, floats("logits"), {"w": weights.reshape(-1, 3)}, **metadata)
