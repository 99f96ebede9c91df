"""Policy files: everything that acting needs, and no code."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tutelage.agents import load_agent, settings_class
from tutelage.core.acting import Actor, Weights
from tutelage.core.agent import Agent, Policy
from tutelage.core.errors import UsageError
from tutelage.core.guidance import Guidance
from tutelage.core.roles import Spaces
from tutelage.core.settings import validated
from tutelage.core.trees import Arrays, from_arrays, prefixed, to_arrays, under
from tutelage.guides.guide import StoredPolicy
from tutelage.runs import storage, trust
from tutelage.runs.config import Config
from tutelage.runs.folder import RunFolder, numbered


class Trained(NamedTuple):
    agent: Agent
    policy: Policy


class Snapshot(NamedTuple):
    """Each role's policy at one step of a run."""

    roles: Mapping[str, Trained]
    step: int
    progress: float
    action_repeat: int

    def actors(self, greedy: bool) -> dict[str, Actor]:
        return {role: Actor(agent, policy, greedy) for role, (agent, policy) in self.roles.items()}

    def weights(self) -> dict[str, Weights]:
        progress = np.float32(self.progress)
        return {role: Weights(jax.tree.leaves(policy), progress) for role, (_, policy) in self.roles.items()}


def write(path: Path, snapshot: Snapshot, config: Config, **extra: Any) -> None:
    roles = {}
    arrays: Arrays = {}
    for role, (agent, policy) in snapshot.roles.items():
        settings = agent.settings.model_dump(mode="json")
        roles[role] = {"agent": config.agent.name, "settings": settings, "spaces": agent.spaces.description}
        arrays |= prefixed(role, to_arrays(policy))
    project = trust.project_of(config.policy_codes)
    header = snapshot._asdict() | {"roles": roles, "project": project, **extra}
    storage.write(path, "policy", header, arrays)


def read(path: Path, trusted: bool = False, given: Mapping[str, Any] | None = None) -> Snapshot:
    """`given` holds code that the user has given again, by setting: the agent, or a network."""
    header, arrays = storage.read(path, "policy")
    given = dict(given or {})
    roles = {}
    for role, stored in header["roles"].items():
        agent_class = load_agent(given.get("agent") or trust.recall(header["project"], stored["agent"], trusted))
        model = settings_class(agent_class)
        values = trust.recall_all(header["project"], stored["settings"], trusted, model.code_fields())
        agent = agent_class(validated(model, values | given), Spaces.from_description(stored["spaces"]), Guidance())
        blueprint = jax.eval_shape(lambda: agent.init(jax.random.key(0)).policy)  # noqa: B023  (called at once)
        roles[role] = Trained(agent, from_arrays(blueprint, under(role, arrays)))
    return Snapshot(roles, header["step"], header["progress"], header["action_repeat"])


def open_policy(source: Path | str, role: str, trusted: bool, action_repeat: int) -> StoredPolicy:
    """One role's policy from a run or a file, for use in another run."""
    path = locate(source)
    # From a copy, since a run that is still training may replace its file between two reads.
    content = path.read_bytes()
    with tempfile.NamedTemporaryFile() as copy:
        Path(copy.name).write_bytes(content)
        try:
            snapshot = read(Path(copy.name), trusted)
        except UsageError as error:
            raise UsageError(str(error).replace(copy.name, str(path))) from None
    if snapshot.action_repeat != action_repeat:
        raise UsageError(f"{source} was trained with --action-repeat {snapshot.action_repeat}, not {action_repeat}.")
    return StoredPolicy(snapshot.actors(greedy=True)[role], snapshot.weights()[role], content)


def locate(source: Path | str, best: bool = False, at: int | None = None) -> Path:
    """The policy file that is meant by a run's folder, or by the file itself."""
    folder = RunFolder(source)
    if best and at is not None:
        raise UsageError("Give either --best or --at, not both.")
    if folder.path.is_file():
        if best or at is not None:
            raise UsageError(f"--best and --at choose among a run's policies, but {source} is a single file.")
        return folder.path
    if best and folder.best.exists():
        return folder.best
    if not folder.policy.exists():
        folder.stored()
        raise UsageError(f"{folder} has no policy yet: the first is stored with the first checkpoint.")
    if best:
        raise UsageError(f"{folder} has no best policy, because it has not been evaluated (see --eval-every).")
    if at is None:
        return folder.policy
    stored = numbered(folder.policies) | {storage.read(folder.policy, "policy")[0]["step"]: folder.policy}
    if at > max(stored):
        raise UsageError(
            f"{folder} has not reached step {at:,}. It has policies at {', '.join(map(str, sorted(stored)))}."
        )
    return stored[min(stored, key=lambda step: abs(step - at))]
