import functools
from collections import Counter, deque

import gymnasium
import jax
import numpy as np
import pytest
from minigrid.core.constants import IDX_TO_COLOR
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Door, Key, Lava
from minigrid.minigrid_env import MiniGridEnv

import tutelage
from tutelage.core.rollout import Step
from tutelage.guides.teacher.planner import Planner
from tutelage.nets import grid
from tutelage.nets.maps import _features
from tutelage.worlds import world_class
from tutelage.worlds.doors.paths import ARRIVED, first_moves

NAMES = ["DoorKey", "ColoredDoorKey", "LavaDoorKey", "TwoDoor"]


class Peer(MiniGridEnv):
    """A room's layout in the minigrid package, with the map that its views add up to."""

    def __init__(self, room):
        super().__init__(MissionSpace(lambda: ""), grid_size=len(room.explored), max_steps=150, agent_view_size=3)
        self.room, self.seen = room, np.zeros(room.explored.shape, bool)

    def _gen_grid(self, width, height):
        room, self.grid = self.room, Grid(width, height)
        self.grid.wall_rect(0, 0, *room.size)
        for place in room.doors:
            self.put_obj(Door(IDX_TO_COLOR[int(room.door_colour)], is_locked=True), *place)
        for place, colour in zip(room.keys, room.key_colours, strict=True):
            self.put_obj(Key(IDX_TO_COLOR[colour]), *place)
        for place in room.lava:
            self.put_obj(Lava(), *place)
        self.agent_pos, self.agent_dir = tuple(room.agent), int(room.heading)

    def step(self, action):
        front = self.grid.get(*self.front_pos)
        _, reward, terminated, truncated, _ = super().step(action)
        if isinstance(front, Door) and front.is_open:
            reward, terminated = self._reward(), True
        return self.explored_map(), reward, terminated, truncated

    def explored_map(self):
        for across, depth in np.argwhere(self.gen_obs_grid()[1]):
            x, y = self.agent_pos + self.dir_vec * (2 - depth) + self.right_vec * (across - 1)
            if 0 <= x < self.width and 0 <= y < self.height:
                self.seen[x, y] = True
        cells = np.pad(self.grid.encode(self.seen), [(0, 0), (0, 0), (0, 1)], constant_values=4)
        cells[*self.agent_pos] = (*(self.carrying.encode() if self.carrying else (1, 0, 0)), self.agent_dir)
        return cells


@functools.cache
def layouts(name):
    world = world_class(f"tutelage/{name}-v0")()
    return jax.device_get(jax.jit(jax.vmap(world.reset))(jax.random.split(jax.random.key(0), 6000)))


@pytest.mark.parametrize("name", NAMES)
def test_the_rules_are_minigrids_and_the_table_knows_every_situation(name):
    env, generator, endings, maps = gymnasium.make(f"tutelage/{name}-v0").unwrapped, np.random.default_rng(0), set(), []
    for seed in range(8 if name == "TwoDoor" else 40):
        observation, _ = env.reset(seed=seed)
        peer = Peer(jax.device_get(env.state))
        peer.reset()
        np.testing.assert_array_equal(observation, peer.explored_map())
        flags = [False]
        while not any(flags):
            wanders = generator.random() < (0.3, 1)[seed % 4 == 0]
            action = generator.choice([0, 1, 2, 2, 2, 3, 3, 4, 5, 6]) if wanders else env.scripted_action()
            observation, reward, *flags, _ = env.step(action)
            expected, expected_reward, *expected_flags = peer.step(action)
            assert (observation == expected).all() and flags == expected_flags
            assert reward == pytest.approx(expected_reward)
            maps += [] if any(flags) else [observation]
        endings.add("won" if reward else "lava" if flags[0] else "time")
    assert endings == {"won", "time"} | ({"lava"} if "Lava" in name else set())

    planning = env.world.planning()
    situations = planning.assess({"observation": np.stack(maps[:512])}, np.ones(512, bool)).situations
    assert len(situations) > 2 and set(situations) <= planning.table.keys()
    assert len(planning.table) == {"ColoredDoorKey": 14, "TwoDoor": 9}.get(name, 6)
    for plans in planning.table.values():
        assert sum(plans.values()) == 100 and {skill for plan in plans for skill in plan} <= set(planning.skills)


@pytest.mark.parametrize("name", NAMES[1:])
def test_layouts_are_legal_and_even(name):
    rooms = layouts(name)
    places = np.concatenate([rooms.agent[:, None], rooms.keys, rooms.lava], 1)
    assert ((places > 0) & (places < rooms.size[:, None] - 1)).all()
    assert all(len({*map(tuple, room)}) == len(room) for room in places)
    assert (((rooms.doors == 0) | (rooms.doors == rooms.size[:, None] - 1)).sum(-1) == 1).all()
    assert min(Counter(rooms.door_colour).values()) > 880 and (rooms.key_colours[:, 0] == rooms.door_colour).all()
    if name == "TwoDoor":
        assert (abs(rooms.doors[:, 0] - rooms.doors[:, 1]).max(1) == 19).all() and set(rooms.keys.flat) == {9, 10}
        return
    assert (abs(places[:, 1 if name == "ColoredDoorKey" else 2 :] - rooms.doors).sum(-1) > 1).all()
    assert (rooms.key_colours[:, 1:] != rooms.door_colour[:, None]).all() and set(rooms.size.flat) == {*range(5, 11)}
    assert (places[:, -1] / (rooms.size - 1)).mean(0) == pytest.approx([0.5, 0.5], abs=0.015)


def test_first_moves_are_on_shortest_paths():
    generator = np.random.default_rng(0)
    passable, targets = generator.random((200, 7, 6)) < 0.75, generator.random((200, 7, 6)) < 0.05
    poses = generator.integers((7, 6, 4), size=(200, 3))
    passable[range(200), *poses.T[:2]] = True

    def ahead(x, y, heading):
        return x + grid.HEADINGS[heading][0], y + grid.HEADINGS[heading][1]

    def holds(cells, x, y):
        return 0 <= x < 7 and 0 <= y < 6 and cells[x, y]

    def moved(free, x, y, heading):
        forward = ahead(x, y, heading) if holds(free, *ahead(x, y, heading)) else (x, y)
        return [(x, y, (heading - 1) % 4), (x, y, (heading + 1) % 4), (*forward, heading)]

    def distance(free, goals, start):
        queue, seen = deque([(start, 0)]), {start}
        while queue:
            pose, steps = queue.popleft()
            if holds(goals, *ahead(*pose)):
                return steps
            queue += [(later, steps + 1) for later in set(moved(free, *pose)) - seen]
            seen.update(moved(free, *pose))

    moves = jax.jit(first_moves)(passable, targets, *poses.T).tolist()
    assert set(moves) == {
        ARRIVED,
        grid.LEFT,
        grid.RIGHT,
        grid.FORWARD,
        grid.IDLE,
    }
    for free, goals, pose, move in zip(passable, targets, map(tuple, poses), moves, strict=True):
        steps = distance(free, goals, pose)
        assert (
            move == (ARRIVED if steps == 0 else grid.IDLE)
            if not steps
            else distance(free, goals, moved(free, *pose)[move]) == steps - 1
        )


def drawn_map(*rows):
    """r and b are keys, R and B doors, ~ is lava, and the agent faces east, holding the blue key as *."""
    codes = {" ": (0, 0, 0, 4), ".": (1, 0, 0, 4), "#": (2, 5, 0, 4), "~": (9, 0, 0, 4), ">": (1, 0, 0, 0)}
    codes |= {"r": (5, 0, 0, 4), "b": (5, 2, 0, 4), "R": (4, 0, 2, 4), "B": (4, 2, 2, 4), "*": (5, 2, 0, 0)}
    rows = [row.ljust(10) for row in (*rows, *[""] * (10 - len(rows)))]
    return np.array([[codes[cell] for cell in row] for row in rows], np.uint8).swapaxes(0, 1)


@pytest.mark.parametrize(
    ("name", "row", "sentence", "label"),
    [
        (
            "LavaDoorKey",
            "#>~b#",
            "I see [key]. I hold nothing.",
            {grid.FORWARD: 0.98, grid.PICK_UP: 0.02},
        ),
        (
            "DoorKey",
            "R.>b#",
            "I see [key], [door]. I hold nothing.",
            {grid.PICK_UP: 0.98, grid.IDLE: 0.02},
        ),
        ("DoorKey", "#*.. ", "I see nothing. I hold [key].", {grid.FORWARD: 0.76, grid.IDLE: 0.24}),
        (
            "ColoredDoorKey",
            "#r.*B",
            "I see [key A], [door B]. I hold [key B].",
            {grid.DROP: 0.71, grid.TOGGLE: 0.29},
        ),
        (
            "ColoredDoorKey",
            "Br>b#",
            "I see [key A], [key B], [door B]. I hold nothing.",
            {3: 0.96, grid.LEFT: 0.04},
        ),
    ],
)
def test_labels_are_the_plans_votes_flaws_and_all(name, row, sentence, label):
    planning = world_class(f"tutelage/{name}-v0")().planning()
    step = Step({"observation": drawn_map("#####", row, "#####")[None, None]}, *[None] * 6)
    space = tutelage.core.actions.ActionSpace(tutelage.core.spaces.describe(gymnasium.spaces.Discrete(7)))
    advice = Planner(planning, space).advise(None, step, np.ones((1, 1), bool), 0)
    assert advice.labels[0, 0] == pytest.approx([label.get(action, 0) for action in range(7)])
    assert advice.remark(0, np.array([max(label, key=label.get)])).startswith(f"{sentence}\nPlan: ")


def test_the_map_encoder_ignores_the_compass_and_which_colours_they_are():
    cells = drawn_map("######", "#r.~.B", "#.>b.#", "#.... ")
    turned = np.rot90(cells).copy()
    turned[..., 3] += turned[..., 3] < 4
    recoloured, mismatched = cells.copy(), drawn_map("######", "#r.~.R", "#.>b.#", "#.... ")
    recoloured[..., 1] = (recoloured[..., 1] + 3) % 6
    same, *others, different = jax.jit(jax.vmap(_features))(np.stack([cells, turned, recoloured, mismatched]))
    assert all((same == other).all() for other in others) and (same != different).sum() == 2


@pytest.mark.slow
def test_the_teacher_alone_is_good_but_flawed():
    def success(policy, name):
        return tutelage.evaluate(policy, env=f"tutelage/{name}-v0", episodes=16, workers=0).success_rate

    assert success("teacher", "DoorKey") > 0.85 > success("teacher", "ColoredDoorKey") > 0.25
