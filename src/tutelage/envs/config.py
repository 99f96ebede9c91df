"""How to build an environment, in a form that can be sent to a worker."""

import dataclasses
import functools
import importlib
import importlib.util
import inspect
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium
import pettingzoo
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tutelage.core.errors import ContractError, UsageError, suggestion
from tutelage.envs.wrappers.atari import ATARI_DECIDES, ATARI_ENTRY_POINT, OLDER_ID, Atari
from tutelage.envs.wrappers.dm_control import DM_CONTROL, draw_without_display, is_dm_control, use_tracking_camera
from tutelage.envs.wrappers.instructions import InstructionConfig
from tutelage.envs.wrappers.pictures import ImageConfig
from tutelage.envs.wrappers.vector import single_env
from tutelage.envs.wrappers.video_reward import VideoReward, VideoRewardConfig
from tutelage.util.code import Code, error_summary
from tutelage.util.spelling import option
from tutelage.worlds import WORLDS, as_env, as_world, world_class
from tutelage.worlds.world import World

logger = logging.getLogger(__name__)

# Ids that exist once a package is imported: the start of the id, the module, and what to install.
PROVIDERS = (
    ("MiniGrid-", "minigrid", "minigrid"),
    ("BabyAI-", "minigrid", "minigrid"),
    ("ALE/", "ale_py", "ale-py"),
    (DM_CONTROL, "shimmy", "shimmy dm_control"),
    ("mpe/", "mpe2", "mpe2"),
)
VARIABLE = "env:"
Spec: TypeAlias = EnvSpec | pettingzoo.EnvSpec
Env = gymnasium.Env | pettingzoo.ParallelEnv | pettingzoo.AECEnv


@dataclass(frozen=True)
class EnvConfig:
    """An environment's name, with its arguments and the wrappers that go around it."""

    env: Code
    arguments: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Code, ...] = ()
    action_repeat: int = 1
    dt: float | None = None
    """The seconds of a step, in place of what the environment says."""
    render: bool = False
    image_config: ImageConfig = field(default_factory=ImageConfig)
    atari: bool = True
    """Whether an Atari game gets the standard preprocessing."""
    instruction_config: InstructionConfig = field(default_factory=InstructionConfig)
    video_reward_config: VideoRewardConfig | None = None
    spec: Spec | None = None
    """What a plain id means in the parent process, where the user may have registered it."""

    def located(self) -> "EnvConfig":
        """Checks every name now, so that a mistake is reported before any process starts."""
        maker = self._maker()
        self._keywords(maker)
        no_atari = option("atari", False)
        if self.is_atari and (decided := self.arguments.keys() & set(ATARI_DECIDES)):
            raise UsageError(f"The standard Atari preprocessing decides {min(decided)}. To set it, add {no_atari}.")
        if self.atari and self._has_older_atari_id and not self.is_atari:
            logger.warning(
                f"{self.env} is the bare game here, because your {option('wrapper')} or {option('env_args')} may be "
                "preprocessing of its own. An ALE/... id always gets the standard one, and "
                f"{no_atari} says that you want none."
            )
        for wrapper in self.wrappers:
            wrapper.load()
        return dataclasses.replace(self, spec=None if self.env.imports else maker)

    @property
    def is_atari(self) -> bool:
        """Whether this is an Atari game that gets the standard preprocessing."""
        if not self.atari:
            return False
        # Wrappers that were written for the older ids skip frames and shrink them themselves.
        is_preprocessed = self.wrappers or self.arguments.keys() & set(ATARI_DECIDES)
        return self.env.attribute.startswith("ALE/") or (self._has_older_atari_id and not is_preprocessed)

    @property
    def _has_older_atari_id(self) -> bool:
        looks_older = bool(OLDER_ID.fullmatch(self.env.attribute))
        return looks_older and getattr(self._maker(), "entry_point", None) == ATARI_ENTRY_POINT

    @property
    def is_wrapped(self) -> bool:
        """Whether some setting puts a Gymnasium wrapper around the environment."""
        is_instructed = self.instruction_config.needs_tasks or self.instruction_config.say
        return bool(self.wrappers or self.image_config != ImageConfig() or self.video_reward_config or is_instructed)

    def world(self, is_made: bool = False) -> World | None:
        """Returns the compiled world, or None if there is none or a wrapper needs the Gymnasium API.

        A function is called here, in the parent, only once a probe has found that a world `is_made` by it.
        """
        maker = self._maker() if is_made else self._world_class()
        return None if maker is None or self.is_wrapped else as_world(self._call(maker))

    def is_a_world(self, env: Any) -> bool:
        """Whether what `make` returned is a bare world that this made into an environment."""
        return "is_from_a_world" in vars(env) and not self.is_wrapped

    def for_evaluation(self) -> "EnvConfig":
        world = self._world_class()
        return dataclasses.replace(self, arguments={**world.evaluation_arguments, **self.arguments}) if world else self

    def make(self) -> Any:
        """Builds one copy of the environment, with all its wrappers."""
        env = self._call(self._world_class() or self._maker())
        if world := as_world(env):
            env = as_env(world)
            env.is_from_a_world = True
        if isinstance(env, gymnasium.vector.VectorEnv):
            if env.num_envs > 1 and self.is_wrapped:
                env.close()
                raise UsageError(
                    f"{self.env} is a vector of {env.num_envs} copies, around which no wrapper can be put. Wrap it in "
                    "the function that makes it, or give a single environment."
                )
            env = single_env(env)
        _require_env(env, self.env)
        if self.render:
            env.unwrapped.render_mode = "rgb_array"
        if is_dm_control(env):
            use_tracking_camera(env)
        env = Atari(env) if self.is_atari else env
        for wrapper in self.wrappers:
            try:
                env = _require_env(wrapper.load()(env), wrapper)
            except gymnasium.error.DependencyNotInstalled as error:
                raise UsageError(f"{wrapper} needs a package that is missing: {error}") from None
        env = self.instruction_config.wrap(env)
        return self.image_config.wrap(VideoReward(env, self.video_reward_config) if self.video_reward_config else env)

    def _maker(self) -> Any:
        may_use_dm_control = self.env.imports or self.env.name.startswith(DM_CONTROL)
        if may_use_dm_control and _has_package("dm_control"):
            draw_without_display()
        if self.spec is not None:
            return self.spec
        if not self.env.imports:
            return _find_spec(self.env.name)
        if self.env.target is None and not all(map(str.isidentifier, self.env.attribute.split("."))):
            self.env.module()
            return _find_spec(self.env.attribute)
        maker = self.env.load()
        if not callable(maker):
            raise UsageError(
                f"{self.env.attribute} cannot make copies of the environment. Give its class, its id, or a "
                "function that returns a new one, such as `lambda: gymnasium.make(...)`."
            )
        return maker

    def _world_class(self) -> type[World] | None:
        maker = self._maker()
        if isinstance(maker, Spec):
            return world_class(maker.id) if maker.id in WORLDS and WORLDS[maker.id].is_compiled else None
        return maker if inspect.isclass(maker) and issubclass(maker, World) else None

    def _keywords(self, maker: Any) -> dict[str, Any]:
        keywords = {name: _resolved(name, value) for name, value in self.arguments.items()}
        if self.render and not self._world_class() and _takes_render_mode(maker):
            keywords["render_mode"] = "rgb_array"
        return keywords

    def _call(self, maker: Any) -> Any:
        keywords = self._keywords(maker)
        if inspect.isclass(maker) and inspect.isabstract(maker):
            missing = ", ".join(sorted(getattr(maker, "__abstractmethods__", ())))
            raise UsageError(f"{self.env} lacks methods that its base class requires. Define: {missing}.")
        try:
            if isinstance(maker, EnvSpec):
                return gymnasium.make(maker, **{"disable_env_checker": True, **keywords})
            return maker.make(**keywords) if isinstance(maker, Spec) else maker(**keywords)
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            raise UsageError(f"{self.env} needs a package that is missing: {error}") from None
        except (TypeError, ValueError, LookupError, AssertionError, FileNotFoundError) as error:
            if not self.arguments and "required" not in str(error):
                raise
            known = _parameters(maker)
            hint = "".join(suggestion(name, known) for name in self.arguments if name not in known)
            raise UsageError(
                f"{self.env} refused its {option('env_args')} values: {error_summary(error)}.{hint}"
            ) from None


def _find_spec(env_id: str) -> Spec:
    for start, module, package in PROVIDERS:
        if env_id.lower().startswith(start.lower()):
            try:
                importlib.import_module(module)
            except ModuleNotFoundError:
                raise UsageError(f"{env_id} needs a package that is missing: pip install {package}") from None
    if OLDER_ID.fullmatch(env_id) and env_id not in gymnasium.registry:
        if _has_package("ale_py"):
            importlib.import_module("ale_py")
        elif "NoFrameskip" in env_id:
            raise UsageError(f"{env_id} needs a package that is missing: pip install ale-py")
    registry = {**pettingzoo.aec_registry, **pettingzoo.parallel_registry, **gymnasium.registry}
    if env_id not in registry:
        if (successor := env_id.replace("Deterministic-", "NoFrameskip-")) in registry:
            raise UsageError(f"ALE no longer has {env_id}. Use {successor}, which also gets four frames to a step.")
        same_name = [known for known in registry if known.rpartition("-v")[0] == env_id.split("-v")[0]]
        hint = suggestion(env_id, same_name[-1:] or registry)
        raise UsageError(
            f"There is no environment {env_id}.{hint} Name one from another package as package:Id-v0, "
            "and your own as module:Class or path/to/file.py:Class."
        )
    return registry[env_id]


@functools.cache
def _has_package(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _resolved(name: str, value: Any) -> Any:
    """Returns an argument with each env:NAME replaced by that environment variable, also within dicts."""
    if type(value) is dict:
        table = {key: _resolved(f"{name}.{key}", entry) for key, entry in value.items()}
        return value if all(table[key] is entry for key, entry in value.items()) else table
    if not (isinstance(value, str) and value.startswith(VARIABLE)):
        return value
    variable = value.removeprefix(VARIABLE)
    if variable not in os.environ:
        raise UsageError(f"{option('env_args')} {name} reads the variable {variable}, which is not set.")
    return os.environ[variable]


def _parameters(maker: Any) -> Mapping[str, inspect.Parameter]:
    creator: Any = maker.entry_point if isinstance(maker, Spec) else maker
    return inspect.signature(load_env_creator(creator) if isinstance(creator, str) else creator).parameters


def _takes_render_mode(maker: Any) -> bool:
    parameters = _parameters(maker)
    return "render_mode" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _require_env(env: Any, source: Code) -> Any:
    if not isinstance(env, Env):
        raise ContractError(f"{source} gave a {type(env).__name__}, which is not a gymnasium.Env or a PettingZoo one.")
    for space in ("observation_space", "action_space"):
        if not hasattr(env, space):
            raise ContractError(f"{source} has no {space}. Set it in the constructor.")
    return env
