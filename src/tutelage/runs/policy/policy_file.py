"""Policy files: everything that acting needs, and no code."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

from tutelage.agents import load_agent, settings_class
from tutelage.collect.factory import EnvFactory
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.guidance import Guidance
from tutelage.core.roles import Spaces
from tutelage.core.settings import validated
from tutelage.core.trees import Arrays, from_arrays, prefixed, to_arrays, under
from tutelage.envs.scripts import RANDOM
from tutelage.guides.guide import StoredPolicy
from tutelage.runs.config import trust
from tutelage.runs.policy.policy_set import LoadedPolicy, PolicySet
from tutelage.runs.store import migrations, tensor_file
from tutelage.runs.store.folder import RunFolder, numbered
from tutelage.util.code import Code
from tutelage.util.spelling import option
from tutelage.util.text_encoder import NO_ENCODER, require_downloaded


def write(path: Path, policies: PolicySet, **extra: Any) -> None:
    groups = {}
    arrays: Arrays = {}
    for name, (code, agent, policy, progress, role, players) in sorted(policies.groups.items()):
        groups[name] = {"role": role, "players": players, "progress": progress, "agent": code.name}
        groups[name] |= {"settings": agent.settings.model_dump(mode="json"), "spaces": agent.spaces.description}
        arrays |= prefixed(name, to_arrays(policy))
    scripts = {player: script.name for player, script in sorted(policies.scripts.items())}
    header = {"groups": groups, "scripts": scripts, "step": policies.step, "action_repeat": policies.action_repeat}
    header |= {"reward_digest": policies.reward_digest, "env_extras": policies.env_extras}
    if policies.samples:
        header["samples"] = True
    tensor_file.write(path, "policy", header | {"project": trust.project_of(policies.codes), **extra}, arrays)


def contents(path: Path) -> tuple[dict[str, Any], Arrays]:
    """Returns a policy file's header and arrays, in the current format."""
    return migrations.policy_file(*tensor_file.read(path, "policy"))


def spaces_by_role(header: Mapping[str, Any]) -> dict[str, Spaces]:
    return {group["role"]: Spaces.from_description(group["spaces"]) for group in header["groups"].values()}


def read(
    path: Path, trusted: bool = False, live: Iterable[Code] = (), given: Mapping[str, Code] | None = None
) -> PolicySet:
    """Loads a policy file. `live` is code that this process already holds; `given` replaces an agent or a network."""
    header, arrays = contents(path)
    known = {code.name: code for code in live}
    given = dict(given or {})

    def recalled(values: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
        values = trust.recall_all(header["project"], values, trusted, names)
        return {key: known.get(x.name, x) if isinstance(x, Code) else x for key, x in values.items()}

    groups = {}
    for name, stored in header["groups"].items():
        code = given.get("agent") or recalled(stored, ["agent"])["agent"]
        model = settings_class(load_agent(code))
        settings = validated(model, recalled(stored["settings"], model.code_fields()) | given)
        agent = load_agent(code)(settings, Spaces.from_description(stored["spaces"]), Guidance())
        for part in agent.spaces.observation.parts:
            require_downloaded(part.encoder[0] if part.encoder else NO_ENCODER, trusted)
        shapes = jax.eval_shape(lambda: agent.init(jax.random.key(0)).policy)  # noqa: B023  (called at once)
        policy = from_arrays(shapes, under(name, arrays))
        groups[name] = LoadedPolicy(code, agent, policy, stored["progress"], stored["role"], tuple(stored["players"]))
    scripts = recalled(header["scripts"], header["scripts"])
    return PolicySet(groups, scripts, header["step"], header["action_repeat"], samples=header.get("samples", False))


def is_stored(policy: Code) -> bool:
    return policy.target is None and Path(policy.name).expanduser().exists()


def fixed(policy: Code, players: tuple[str, ...], factory: EnvFactory, trusted: bool) -> PolicySet:
    """Returns the policies of players who follow a run, a policy file, `random`, a script or a function."""
    scripts = (RANDOM, *factory.env_info.scripts)
    repeat = factory.env_config.action_repeat
    if policy.name not in scripts and is_stored(policy):
        policies = read(locate(policy.name), trusted)
        if policies.action_repeat != repeat:
            raise UsageError(
                f"{policy} was trained with {option('action_repeat', policies.action_repeat)}, not {repeat}."
            )
        return policies.assigned_to(players, factory.specs, policy)
    if policy.imports and not callable(policy.load()):
        raise UsageError(f"{policy} is not a function of an observation.")
    if not (policy.imports or policy.name in scripts):
        raise UsageError(
            f"There is no run {policy}, and {factory.env_config.env} has no {policy} policy."
            f"{suggestion(policy.name, scripts)} "
            f"Give a run, a policy file, {', '.join(scripts)}, or a function of your own as module:name."
        )
    return PolicySet(scripts=dict.fromkeys(players, policy), action_repeat=repeat)


def borrow(source: Path | str, player: str, factory: EnvFactory, trusted: bool) -> StoredPolicy:
    """Returns one player's policy, for a guide."""
    policies = fixed(Code(str(Path(source).expanduser().absolute())), (player,), factory, trusted)
    trained = policies.of(player)

    def save(path: Path) -> None:
        write(path, policies)
        trust.note(policies.codes)

    return StoredPolicy(trained.actor(greedy=True), trained.weights(), save)


def locate(source: Path | str, best: bool = False, at: int | None = None) -> Path:
    """Returns the policy file that is meant by a run's folder, or by the file itself."""
    folder = RunFolder(source)
    if best and at is not None:
        raise UsageError(f"Give either {option('best')} or {option('at')}, not both.")
    if folder.path.is_file():
        if best or at is not None:
            choices = f"{option('best')} and {option('at')}"
            raise UsageError(f"{choices} choose among a run's policies, but {source} is a single file.")
        return folder.path
    if best and folder.best.exists():
        return folder.best
    if not folder.policy.exists():
        folder.stored()
        raise UsageError(f"{folder} has no policy yet: the first is stored with the first checkpoint.")
    if best:
        raise UsageError(
            f"{folder} has no best policy, because it has not been evaluated (see {option('eval_every')})."
        )
    if at is None:
        return folder.policy
    stored = numbered(folder.policies) | {tensor_file.read(folder.policy, "policy")[0]["step"]: folder.policy}
    if at > max(stored):
        steps = ", ".join(map(str, sorted(stored)))
        raise UsageError(f"{folder} has not reached step {at:,}. It has policies at {steps}.")
    return stored[min(stored, key=lambda step: abs(step - at))]
