"""Scenes that start Ray: `python on_ray.py NAME`. They refuse to run where there is any network but loopback."""

import contextlib
import json
import os
import socket
import sys
import threading
from pathlib import Path

import psutil
from helpers import contents, finish, outcome, spawn, train, wait_until

import tutelage

SWEEP = """
agent = "ppo"
env = "told:Slider"
search = "{search}"
trials = 4
stages = 3
check_seeds = 2
early_stopping = {stops}
[settings]
steps = {steps}
workers = 0
text_encoder = "code"
env_args = {{ api_key = "hush-hush-hush" }}
envs = 4
rollout_steps = 32
batch_size = 64
hidden = [32]
eval_episodes = 20
callback = "on_ray:note_step"
[space]
learning_rate = {rates}
"""


def note_step(report):
    with Path("steps.jsonl").open("a") as file:
        print(json.dumps([tutelage.Run(report.folder).config["learning_rate"], report.step, os.getppid()]), file=file)


def steps_taken():
    return (
        [json.loads(line) for line in Path("steps.jsonl").read_text().splitlines()]
        if Path("steps.jsonl").exists()
        else []
    )


def two_nodes(head_cores):
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9"
    from ray.cluster_utils import Cluster

    node = {"object_store_memory": 10**8}
    cluster = Cluster(True, head_node_args=node | {"num_cpus": head_cores, "include_dashboard": False})
    return cluster, cluster.add_node(num_cpus=1, **node)


def is_a_worker(process):
    try:
        return "tutelage.envs.workers.main" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


def training_outlives_a_node():
    cluster, node = two_nodes(1)
    try:
        remote = {"workers": 2, "address": cluster.address}
        train("ppo", "CartPole-v1", "here", steps=1000)
        train("ppo", "CartPole-v1", "there", steps=1000, **remote)
        assert outcome("here") == outcome("there") and "address" not in tutelage.Run("there").config
        killed = []

        def kill_once(report):
            if report.step <= 500 or killed:
                return
            processes = psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True)
            if any(map(is_a_worker, processes)):
                killed.extend(processes)
                cluster.remove_node(node, allow_graceful=False)
                # A lost machine takes its workers with it. Here they could outlive the raylet for as long as the run.
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()

        for attempt in range(12):  # Ray spreads workers only loosely, so that node may get none
            run = train("ppo", "CartPole-v1", f"run-{attempt}", steps=2000, callback=kill_once, **remote)
            if killed:
                break
        assert run.steps >= 2000 and run.restarts >= 1
    finally:
        sys.modules["ray"].shutdown()
        cluster.shutdown()


def a_sweep_outlives_a_node():
    cluster, node = two_nodes(1)
    Path("s.toml").write_text(SWEEP.format(search="grid", stops="false", steps=12_000, rates=[1e-9, 0.01]))
    raylet = node.all_processes["raylet"][0].process.pid

    def kill():
        wait_until(lambda: any(step > 5000 and parent == raylet for _, step, parent in steps_taken()), 250)
        cluster.remove_node(node, allow_graceful=False)

    threading.Thread(target=kill, daemon=True).start()
    try:
        found = tutelage.sweep("s.toml", address=cluster.address)
    finally:
        sys.modules["ray"].shutdown()
        cluster.shutdown()
    assert found.chosen == {"learning_rate": 0.01} and found.check_scores == [1, 1]
    moved = next(rate for rate, _, parent in steps_taken() if parent == raylet)
    later = [step for rate, step, parent in steps_taken() if rate == moved and parent != raylet]
    assert 4000 < later[0] < 9000 and all(trial["steps"] >= 12_000 for trial in found.trials)


def a_private_sweep_stays_on_loopback_and_resumes():
    Path("s.toml").write_text(SWEEP.format(search="optuna", stops="true", steps=3000, rates="{ log = [1e-6, 0.03] }"))
    first = spawn("sweep", "s.toml")
    wait_until(lambda: len({rate for rate, *_ in steps_taken()}) >= 3 or first.poll() is not None, 250)
    assert first.poll() is None, finish(first).err
    listening = {its.laddr.ip for its in psutil.net_connections() if its.status == psutil.CONN_LISTEN}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, listening
    family = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    first.wait()
    for helper in psutil.wait_procs(family, 10)[1]:
        assert "run_trial" not in helper.cmdline()[0] and "Func" not in helper.cmdline()[0]
        helper.kill()
    before = steps_taken()
    result = finish(spawn("sweep", "s.toml", "--json"))
    print(result.err)
    assert result.status == 0 and len(result.json["trials"]) == 4 and len(result.json["check_scores"]) == 2
    assert before[0][0] in [trial["settings"]["learning_rate"] for trial in result.json["trials"]]
    assert not [path for path, content in contents("runs").items() if b"hush" in content]
    best = result.json["chosen"]["learning_rate"]
    assert before[0][:2] not in [entry[:2] for entry in steps_taken()[len(before) :] if entry[0] != best]
    assert (
        tutelage.train("ppo", "told:Slider", config=result.json["config"], steps=100, env_args={"api_key": ""}).config[
            "learning_rate"
        ]
        == best
    )


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
    globals()[sys.argv[1]]()
