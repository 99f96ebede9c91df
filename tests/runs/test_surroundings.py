"""What happens around a run: signals, pauses, moved folders, closed pipes, limits, and the host program's JAX."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
import unruly
from helpers import finish, flags, outcome, spawn, stop_at, train, wait_until
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tutelage
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.runs.store import tensor_file
from tutelage.runs.store.folder import numbered
from tutelage.runs.train import progress
from tutelage.util import resources
from tutelage.util.jax_setup import compilation_cache

MEBIBYTE = 2**20


def once_at(step, action):
    done = []

    def callback(report):
        if report.step >= step and not done:
            done.append(action())

    return callback


@pytest.fixture
def hangup_handler():
    before = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


def test_a_closed_terminal_saves_the_run(hangup_handler):
    def hang_up():
        assert callable(signal.getsignal(signal.SIGHUP)), "the signal would end the tests"
        signal.raise_signal(signal.SIGHUP)

    hangup_handler(signal.SIG_DFL)
    with pytest.raises(SystemExit, match="129"):
        train("ppo", unruly.Steady, steps=1000, callback=once_at(300, hang_up))
    assert 300 <= tutelage.load("run").step < 500

    hangup_handler(signal.SIG_IGN)  # as nohup does
    run = train("ppo", unruly.Steady, steps=1000, callback=lambda _: signal.raise_signal(signal.SIGHUP))
    assert run.steps >= 1000


@pytest.mark.slow
def test_a_job_that_is_stopped_and_continued_has_no_restart():
    words = flags(workers=1, steps=20_000, step_timeout=3)
    process = spawn("train", "ppo", "unruly:Gated", "--out", "run", "--json", *words)
    wait_until(lambda: numbered(Path("run/policies")))  # the first step has a longer time limit
    Path("armed").touch()
    wait_until(Path("waiting").exists)
    time.sleep(0.3)
    parent = psutil.Process(process.pid)
    job = [parent, *parent.children(recursive=True)]
    for member in job:
        member.suspend()
    time.sleep(4)
    for member in job:
        member.resume()
    time.sleep(0.3)
    Path("waiting").unlink()
    assert finish(process).json["restarts"] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_an_environment_can_terminate_its_child(workers):
    run = train("ppo", unruly.Forks, steps=100, workers=workers)
    assert run.restarts == 0 and run.metrics[-1]["info/status"] == -signal.SIGTERM


def test_an_environment_that_changes_directory_does_not_take_the_run_along():
    here, home = Path.cwd(), Path("simulator").absolute()
    home.mkdir()
    (home / "level").write_text("7")
    run = train("ppo", unruly.Wanders, out=None, steps=200, env_args={"home": str(home)})
    assert run.evaluate(episodes=1).info == {"level": 7}
    assert Path.cwd() == here and run.path.parent == here / "runs"
    assert [path.name for path in home.iterdir()] == ["level"]


@pytest.mark.parametrize("moment", ["between turns", "during a save"])
def test_training_goes_on_in_a_renamed_folder(moment, monkeypatch):
    settings = {"steps": 1000, "eval_every": 300, "eval_episodes": 2}
    train("ppo", unruly.Steady, "whole", **settings)
    write = tensor_file.write

    def rename_and_write(path, kind, *content):
        if kind == "checkpoint" and numbered(Path("run/checkpoints")):
            Path("run").rename("renamed")
        write(path, kind, *content)

    if moment == "during a save":
        monkeypatch.setattr(tensor_file, "write", rename_and_write)
    else:
        settings["callback"] = once_at(400, lambda: Path("run").rename("renamed"))
    run = train("ppo", unruly.Steady, **settings)
    assert str(run) == "renamed" and not Path("run").exists()
    assert outcome("renamed") == outcome("whole")


@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_folder_stops_the_run_and_is_not_made_again(replaced):
    def delete():
        shutil.rmtree("run")
        if replaced:
            Path("run").mkdir()

    with pytest.raises(tutelage.TutelageError, match="run was deleted during training, with its checkpoints"):
        train("ppo", unruly.Steady, steps=1000, checkpoint_every=0, callback=once_at(400, delete))
    assert [path.name for path in Path().rglob("*")] == ["run"] * replaced


@pytest.mark.slow
def test_seeds_stay_together_in_a_renamed_folder():
    one_core = {"SLURM_CPUS_ON_NODE": "1"}  # so that the second seed starts after the renaming
    words = ["train", "ppo", "unruly:Steady", "--out", "study", "--seeds", 2, *flags(steps=20_000)]
    process = spawn(*words, env=os.environ | one_core)
    wait_until(lambda: numbered(Path("study/seed-0/policies")))
    Path("study").rename("renamed")
    assert finish(process).status == 0 and not Path("study").exists()
    assert all(tutelage.Run(f"renamed/seed-{seed}").steps >= 20_000 for seed in range(2))


def test_an_evaluation_is_saved_first_and_shows_progress(monkeypatch, capsys):
    settings = {"steps": 600, "eval_every": 300, "eval_episodes": 2}
    train("ppo", unruly.Steady, "whole", **settings)
    show = progress.Display.evaluating

    def copy_and_show(display, *counts):
        if not Path("killed").exists():
            shutil.copytree("run", "killed")
        show(display, *counts)

    with monkeypatch.context() as patch:
        patch.setattr(progress.Display, "evaluating", copy_and_show)
        patch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
        tutelage.train("ppo", unruly.Steady, out="run", config="whole/config.toml")
    assert "evaluating: 2/2 episodes, 20 steps" in capsys.readouterr().err
    assert tutelage.load("killed").step >= 300
    tutelage.resume("killed", progress=False)
    assert outcome("killed") == outcome("whole")


def status_with_no_reader(*words):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        return subprocess.run([sys.executable, "-P", *map(str, words)], stdout=pipe, stderr=pipe).returncode


def test_a_command_whose_output_nobody_reads_succeeds():
    assert status_with_no_reader("-m", "tutelage", "list") == 0


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_training_goes_on_when_its_reader_leaves(workers):
    words = ["train", "ppo", "unruly:Chatty", "--out", "run", *flags(workers=workers, steps=20_000)]
    command = [sys.executable, "-P", "-m", "tutelage", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        next(line for line in process.stdout if line.startswith(b"Training in"))
        process.stdout.close()
    run = tutelage.Run("run")
    assert process.returncode == 0 and run.steps >= 20_000 and run.restarts == 0


def test_the_compilation_cache_mends_itself(tmp_path):
    from jax._src.compilation_cache import compress_executable
    from jax._src.lru_cache import LRUCache

    cache, code = LRUCache(str(tmp_path), max_size=MEBIBYTE), compress_executable(b"code" * 100)
    for key in ("sound", "torn", "empty", "undated"):
        cache.put(key, code)
    compilation_cache.mend(tmp_path)
    Path("torn-cache").write_bytes(code[:-5])
    Path("empty-cache").write_bytes(b"")
    Path("undated-atime").unlink()
    compilation_cache.mend(tmp_path)
    assert [cache.get(key) for key in ("torn", "empty")] == [None, None]
    cache.put("torn", code)
    assert [cache.get(key) for key in ("sound", "torn", "undated")] == [code] * 3


V1 = "4:memory:/slurm/job/step\n2:cpu,cpuacct:/slurm/job/step\n0::/\n"
V1_MOUNTS = "1 0 0:1 {root} {here}/memory rw - cgroup cgroup rw,memory\n"
V1_MOUNTS += "2 0 0:2 {root} {here}/cpu rw shared:5 - cgroup cgroup rw,cpu,cpuacct\n"
LIMITS = {
    "cgroup v1": {
        "cgroup": V1,
        "mountinfo": V1_MOUNTS.replace("{root}", "/"),
        "memory/slurm/job/step/memory.limit_in_bytes": "9223372036854771712",
        "memory/slurm/job/memory.limit_in_bytes": f"{4096 * MEBIBYTE}",
        "cpu/slurm/job/step/cpu.cfs_quota_us": "-1",
        "cpu/slurm/job/step/cpu.cfs_period_us": "100000",
        "cpu/slurm/job/cpu.cfs_quota_us": "300000",
        "cpu/slurm/job/cpu.cfs_period_us": "100000",
    },
    "cgroup v1 in a container": {
        "cgroup": V1,
        "mountinfo": V1_MOUNTS.replace("{root}", "/slurm/job/step"),
        "memory/memory.limit_in_bytes": f"{4096 * MEBIBYTE}",
        "cpu/cpu.cfs_quota_us": "150000",
        "cpu/cpu.cfs_period_us": "50000",
    },
    "nested cgroup v2": {
        "cgroup": "0::/job/step\n",
        "mountinfo": "1 0 0:1 / {here}/tree rw - cgroup2 cgroup2 rw\n",
        "tree/job/step/memory.max": "max",
        "tree/job/memory.max": f"{4096 * MEBIBYTE}",
        "tree/job/step/cpu.max": "max 100000",
        "tree/job/cpu.max": "250000 100000",
    },
    "SLURM by node": {"SLURM_MEM_PER_NODE": "4096", "SLURM_CPUS_ON_NODE": "3"},
    "SLURM by core": {"SLURM_MEM_PER_CPU": "1365", "SLURM_CPUS_ON_NODE": "3"},
}


@pytest.mark.parametrize("kind", LIMITS)
def test_limits_on_memory_and_cores_are_seen(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(resources, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    large_machine = psutil.virtual_memory()._replace(available=2**40)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: large_machine)
    for name, content in LIMITS[kind].items():
        if name.startswith("SLURM"):
            monkeypatch.setenv(name, content)
        else:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content.format(here=tmp_path))
    left = max(4096 * MEBIBYTE - psutil.Process().memory_info().rss, 0)
    assert resources.available_memory() == pytest.approx(left, abs=50 * MEBIBYTE)
    assert WorkerPlacement(None).count(copies=16) == 3


def test_a_run_beyond_its_jobs_memory_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    with pytest.raises(tutelage.UsageError, match="of memory"):
        train("ppo", unruly.Steady, steps=100)


def test_an_open_tensorboard_goes_on_after_a_resume():
    train("ppo", unruly.Steady, steps=1000, checkpoint_every=0, callback=stop_at(600))
    max(Path("run/checkpoints").glob("*.safetensors")).unlink()
    live = EventAccumulator("run").Reload()
    run = train("ppo", unruly.Steady, steps=1000)
    for board in (live, EventAccumulator("run")):
        assert [event.step for event in board.Reload().Tensors("loss/value")] == [row["step"] for row in run.metrics]


def test_a_run_that_ended_in_its_last_evaluation_is_taken_up_again(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    settings = {"out": None, "steps": 200, "eval_every": 1000, "eval_episodes": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress.Display, "evaluating", interrupt)
        train("ppo", unruly.Steady, **settings)
    run = train("ppo", unruly.Steady, **settings)
    assert list(Path("runs").absolute().iterdir()) == [run.path] and "eval/return" in run.metrics[-1]


@contextlib.contextmanager
def unusual_jax():
    unusual = {"jax_enable_x64": True, "jax_default_prng_impl": "rbg", "jax_numpy_rank_promotion": "raise"}
    before = jax.config.values
    try:
        for name, value in unusual.items():
            jax.config.update(name, value)
        yield
        assert jax.config.values.items() >= unusual.items()
    finally:
        for name in unusual:
            jax.config.update(name, before[name])


@pytest.mark.parametrize(
    ("agent", "env"), [("ppo", "CartPole-v1"), pytest.param("sac", "tutelage/Pendulum-v0", marks=pytest.mark.slow)]
)
def test_the_programs_jax_settings_change_no_result(agent, env):
    def results(out):
        run = train(agent, env, out, steps=400)
        policy = tutelage.load(run, seed=0)
        observation = np.full(policy.spaces.observation.parts[0].shape, 0.1)
        actions = [np.asarray(policy.act(observation, sample=True)).tolist() for _ in range(8)]
        returns = run.evaluate(episodes=2, sample=True).returns
        return outcome(out), actions, policy.value(observation), returns, run.export().read_bytes()

    with unusual_jax():
        unusual = results("unusual")
    assert unusual == results("usual")


@pytest.mark.slow
def test_a_loaded_policy_leaves_the_program_as_it_was(pole_run):
    program = f"""
import os, jax, tutelage
before = dict(os.environ), jax.config.values
for policy in (tutelage.load({str(pole_run)!r}), tutelage.Run({str(pole_run)!r}).policy()):
    policy.act([0, 0, 0, 0])
    policy.act_batch([[0, 0, 0, 0]])
assert (dict(os.environ), jax.config.values) == before
"""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    subprocess.run([sys.executable, "-P", "-c", program], env=variables | {"JAX_ENABLE_X64": "1"}, check=True)


@pytest.mark.slow
def test_a_world_in_a_worker_keeps_to_32_bits(monkeypatch):
    options = {"env": "tutelage/Pendulum-v0", "wrapper": ["gymnasium.wrappers:OrderEnforcing"], "episodes": 1}
    usual = tutelage.evaluate("random", workers=0, **options)
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    assert tutelage.evaluate("random", workers=1, **options) == usual


def test_a_module_that_changes_directory_on_import_does_not_take_the_run_along():
    here = Path.cwd()
    Path("simulator").mkdir()
    Path("restless.py").write_text("import os\nfrom unruly import Steady\nos.chdir('simulator')\n")
    run = train("ppo", "restless.py:Steady", out=None, steps=100)
    assert Path.cwd() == here and run.path.parent == here / "runs"
