import re

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import assert_resumes_exactly

import tutelage
from tutelage.worlds.arm.bench import FREE, GRIPPED, OVER_BOX, OVER_LID, Bench
from tutelage.worlds.arm.kinematics import joints_for
from tutelage.worlds.arm.phrasings import phrasings
from tutelage.worlds.arm.primitives import LARGEST_BEND, Primitive
from tutelage.worlds.arm.tasks import TASKS
from tutelage.worlds.arm.world import Arm


def flange(joints):
    """By the Denavit-Hartenberg table that the Panda's makers publish."""
    table = [(0, 0.333, 0), (0, 0, -1), (0, 0.316, 1), (0.0825, 0, 1), (-0.0825, 0.384, -1), (0, 0, 1), (0.088, 0, 1)]
    pose = np.eye(4)
    for (a, d, quarter), angle in zip(table, joints, strict=True):
        c, s, ca, sa = np.cos(angle), np.sin(angle), 1 - abs(quarter), quarter
        pose = pose @ [[c, -s, 0, a], [s * ca, c * ca, -sa, -d * sa], [s * sa, c * sa, ca, d * ca], [0, 0, 0, 1]]
    return pose


def test_the_arm_has_the_pandas_kinematics_and_reaches_its_aim():
    bench = Bench(FREE, np.random.default_rng(0), {})
    for aim in np.random.default_rng(0).uniform([-0.25, -0.15, 0.15], [0.25, 0.2, 0.25], (5, 3)):
        out, across, up = (flange(joints_for(aim)) @ [0, 0, 0.107 + 0.1034, 1])[:3]
        assert [across, 0.52 - out, up] == pytest.approx(aim, abs=1e-6)
        bench.follow(np.linspace(bench.aim, aim, 20)[np.arange(30).clip(max=19)], np.zeros(30))
        assert bench.measurements()[:3] == pytest.approx(aim, abs=1e-3)


def test_a_primitive_ends_at_its_goal_however_its_path_is_bent():
    primitive, goal = Primitive(3, np.arange(1, 61) / 40), np.array([0.3, 0, -0.1])
    straight, bent = (primitive.path(goal, weights) for weights in (np.zeros((3, 3)), np.eye(3)))
    assert bent[-1] == pytest.approx(goal, abs=2e-3) and (np.diff(straight[:, 0]) > 0).all()
    assert (bent - straight).max(0) == pytest.approx([LARGEST_BEND] * 3)
    assert primitive.weights_through(goal, {n: bent[n] for n in (5, 12, 20, 28)}) == pytest.approx(np.eye(3), abs=0.02)


@pytest.mark.parametrize("control", ["primitive", "steps"])
def test_the_script_does_each_task_and_no_other_while_doing_nothing_does_none(control):
    env = Arm(actions=control)
    for seed, task in enumerate(TASKS):
        for scripted in (True, False):
            env.reset(seed=seed, options={"task": task})
            idle, over = np.eye(env.action_space.shape[0])[-1], False
            while not over:
                _, _, over, _, info = env.step(env.scripted_action() if scripted else idle)
            assert [name for name, reward in info["task_rewards"].items() if reward] == [task] * scripted


def test_every_scene_admits_five_tasks_and_held_out_phrasings_are_new():
    for start in (FREE, GRIPPED, OVER_BOX, OVER_LID):
        assert sum(start in task.starts for task in TASKS.values()) >= 5
    sentences = [text for task in TASKS for held_out in (False, True) for text in phrasings(task, held_out)]
    assert len(sentences) == len(set(sentences)) and not any(re.search(r"[A-Z]{2}|[(|)]", text) for text in sentences)
    assert "push the block to the left" in phrasings("push_right_to_left", False)


def test_the_fingers_grasp_by_contact_and_passing_through_a_goal_is_no_success():
    bench = Bench(FREE, np.random.default_rng(1), {})
    above, at = bench.origin + np.array([0, 0, 0.15]), bench.origin
    for aim, opened in [(above, True), (at, True), (at, False), (above, False)]:
        bench.follow(np.linspace(bench.aim, aim, 15), np.full(15, opened))
    assert bench.ending().held and bench.ending().moved[2] > 0.13
    env = Arm(actions="steps")
    env.reset(seed=0, options={"task": "pick_up"})
    assert [env.step(np.array([0, 0, 0.2 if step < 10 else -0.2, 1]))[1] for step in range(20)] == [0] * 20


def test_the_camera_sees_right_as_right_in_both_looks():
    for look, is_object in [("robot", lambda r, g, b: r > 2 * g + 20), ("human", lambda r, g, b: g > 3 * b)]:
        env = Arm(look=look)
        env.reset(seed=0, options={"task": "pull_left_to_right"})
        env.step(env.scripted_action())
        start, end = (np.argwhere(is_object(*frame.astype(int).T)).mean(0) for frame in env.render_step([0, 1], 96))
        assert end[0] - start[0] > 12 and abs(end[1] - start[1]) < 4


def test_it_keeps_to_gymnasiums_api():
    check_env(gymnasium.make("tutelage/Arm-v0", observation="pixels").unwrapped, skip_render_check=True)
    with pytest.raises(tutelage.UsageError, match="look cannot be"):
        tutelage.check("tutelage/Arm-v0", env_args={"look": "cat"}, workers=0)


@pytest.mark.slow
def test_the_arm_resumes_exactly():
    assert_resumes_exactly("td3", "tutelage/Arm-v0", 400, text_encoder="code", env_args={"observation": "pixels"})
