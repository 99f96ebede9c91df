"""Settings: each is defined once, and is then a flag, a key in a TOML file and a Python keyword."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from tutelage.core.errors import UsageError, suggestion
from tutelage.util.code import Code
from tutelage.util.spelling import option


def parse_count(value: Any) -> Any:
    """Reads 100k, 2M, 1e6 and 50_000 as integers."""
    if not isinstance(value, str):
        return _not_bool(value)
    match = re.fullmatch(r"(-?[\d_]*\.?\d+(?:e\+?\d{1,2})?)([kmb]?)", value.strip().lower())
    number = Decimal(match[1]) * 1000 ** " kmb".index(match[2] or " ") if match else None
    if number is None or number != number.to_integral_value():
        raise ValueError("it should be a whole number, such as 5000, 100k, 2M or 1e6")
    return int(number)


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def listed(value: Any) -> Any:
    """Returns a setting's value as a sequence: a single value becomes a list of one, and None an empty list."""
    if isinstance(value, list | tuple):
        return value
    return [] if value is None else [value]


def path_as_text(value: Any) -> Any:
    """Returns a path as a string, and None as ""."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value or ""


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Whole = Annotated[int, BeforeValidator(parse_count), Field(ge=0, lt=2**62)]
Count = Annotated[int, BeforeValidator(parse_count), Field(ge=1, lt=2**62)]
Lookahead = Annotated[Count, Field(le=100)]
Horizon = Annotated[Count, Field(le=1000)]
Number = Annotated[float, BeforeValidator(_not_bool)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Widths = Annotated[tuple[Count, ...], BeforeValidator(listed)]
PathText = Annotated[str, BeforeValidator(path_as_text)]
FilePath = Annotated[PathText, AfterValidator(lambda name: name and str(Path(name).expanduser().absolute()))]
"""A path that is made absolute, so that a run finds it again from any directory."""
Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]
Name = Annotated[Code, PlainValidator(Code.given), PlainSerializer(str)]
OptionalName = Annotated[
    Code | None,
    PlainValidator(lambda name: Code.given(name) if name else None),
    PlainSerializer(lambda code: str(code or "")),
]
Names = Annotated[tuple[Name, ...], BeforeValidator(listed)]
AnyCase = BeforeValidator(_lower_case)

# TOML has no null, so a value that is left for Tutelage to choose is written "auto".
_Value = TypeVar("_Value")
OrAuto = Annotated[
    _Value | None,
    BeforeValidator(lambda value: None if _lower_case(value) == "auto" else value),
    PlainSerializer(lambda value: "auto" if value is None else value),
]


class Settings(pydantic.BaseModel):
    """The base of all classes of settings: a frozen Pydantic model, in which a field's docstring is its help text."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
    MAY_CHANGE: ClassVar[tuple[str, ...]] = ()
    """The class's own settings that may have other values when a run resumes."""

    @classmethod
    def check_together(cls, learners: Sequence[Self]) -> None:
        """Raises UsageError if a guide's settings for all of a run's learners do not make sense together."""

    @classmethod
    def code_fields(cls) -> list[str]:
        """Returns the names of the settings that name code."""
        return [name for name, field in cls.model_fields.items() if _holds_code(field.annotation)]


def _holds_code(annotation: Any) -> bool:
    return annotation is Code or any(map(_holds_code, get_args(annotation)))


OptimizerName = Annotated[Literal["adam", "rmsprop"], AnyCase]


class AgentSettings(Settings):
    """The settings that every agent has. An agent's own class changes these defaults and adds to them."""

    IS_STOCHASTIC: ClassVar[bool] = False
    """Whether the agent explores by sampling from the distribution that its policy predicts."""

    envs: Count = 16
    """Copies of the environment that step side by side, as a vectorized environment."""
    rollout_steps: Count = 128
    """Steps of each copy between two rounds of learning."""
    overlap: bool = False
    """Collect the next rollout while learning from the last, so that the policy that acts is one round behind."""
    gamma: Fraction = 0.99
    """Discount factor for each step; the agent looks about 1 / (1 - gamma) steps ahead."""
    optimizer: OptimizerName = "adam"
    """What turns gradients into steps."""
    learning_rate: Positive = 1e-3
    """Step size of the optimiser at the start."""
    learning_rate_end: Fraction = 0.05
    """The share of the learning rate that is left after --schedule-steps; 1 keeps it constant."""
    max_grad_norm: NonNegative = 0.5
    """Gradient clipping: longer gradients are cut to this norm; 0 leaves them alone."""
    hidden: Widths = (64, 64)
    """Widths of the hidden layers."""
    memory: Annotated[Literal["none", "gru", "lstm"], AnyCase] = "none"
    """A recurrent layer, for partially observable tasks, where one observation does not tell enough."""
    memory_size: Count = 64
    """Width of the recurrent layer."""
    frame_stack: Count = 1
    """The agent sees this many of the latest observations."""
    network: OptionalName = None
    """Another encoder: keypoints (where things are in an image), map (for the door worlds), or module:Name."""
    convolve_grids: bool = False
    """Small grids of codes or flags, such as boards, go through a convolution: slower, but it may need fewer steps."""
    channels: Annotated[Count, Field(ge=3, le=4096)] = 48
    """Width of the image encoder's layers."""

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings that the given ones imply. They rank just below those, above a preset or a file."""
        return {}

    @property
    def is_large(self) -> bool:
        """Whether the agent is quicker on a GPU whatever the environment."""
        return False

    @property
    def looks_back(self) -> bool:
        """Whether the agent sees more than the latest observation, by memory or frame stacking."""
        return self.memory != "none" or self.frame_stack > 1

    @property
    def unbroken_steps(self) -> tuple[int, str]:
        """The length of truncated backpropagation through time, with memory, and the setting that limits it."""
        return self.rollout_steps, "rollout_steps"


class PolicyGradientSettings(AgentSettings):
    """The settings of an agent that learns a stochastic policy by its gradient."""

    IS_STOCHASTIC: ClassVar[bool] = True

    entropy_weight: NonNegative = 0.0
    """Weight of the entropy bonus, which keeps the policy random."""
    initial_std: Positive = 0.6
    """Standard deviation of continuous actions at the start, where their bounds count as -1 and 1."""
    ordered: bool = False
    """Treat a discrete choice of 8 options or more as a quantity, in which neighbouring options are alike."""


class EpisodeSettings(AgentSettings):
    """The settings of a Monte Carlo agent, which is given whole episodes, one after another in a single stream."""

    envs: Count = 4
    rollout_steps: Count = 64
    learning_rate: Positive = 3e-3
    batch_size: Count = 1000
    """Transitions in each gradient step: it waits until finished episodes hold at least this many."""
    longest_episode: Count = 10_000
    """An episode that goes on for longer is learnt from in pieces of this length."""

    @property
    def unbroken_steps(self) -> tuple[int, str]:
        """The length of backpropagation through time, which is a whole episode, and the setting that limits it."""
        return self.longest_episode, "longest_episode"


class ReplaySettings(AgentSettings):
    """The settings of an off-policy agent, whose `learn` is given a batch of windows from a replay buffer."""

    envs: Count = 4
    rollout_steps: Count = 16
    overlap: bool = True
    max_grad_norm: NonNegative = 0.0
    sequence_length: Count = 16
    """With memory, the number of steps that gradients flow back through."""
    hidden: Widths = (128, 128)
    batch_size: Count = 128
    """Transitions in each gradient step."""
    updates_per_step: Positive = 1.0
    """Gradient steps for each step of the environment: the replay ratio, or update-to-data ratio."""
    replay_size: Count = 1_000_000
    """Observations that the replay buffer holds."""
    warmup_steps: Whole = 1000
    """Learning starts when replay has had this many transitions."""
    prioritized: bool = False
    """Prioritised experience replay: replay transitions more often the larger their TD error was."""
    preload: Annotated[tuple[PathText, ...], BeforeValidator(listed)] = ()
    """Fill replay at the start from other runs, or from .npz files such as `eval --record` writes."""

    @property
    def unbroken_steps(self) -> tuple[int, str]:
        """The length of truncated backpropagation through time, which is a window's, and the setting that limits it."""
        return self.sequence_length, "sequence_length"

    @property
    def lookahead(self) -> int:
        """The number of steps from a transition's start to the state that it bootstraps from."""
        return 1

    @property
    def window(self) -> tuple[int, int, int]:
        """The numbers of a window's rows: for burn-in, to learn from, and to look ahead to."""
        if self.memory == "none":
            return 0, 1, self.lookahead
        return self.sequence_length // 2, self.sequence_length, self.lookahead


class TargetSettings(ReplaySettings):
    """The settings of an off-policy agent with a target network."""

    convolve_grids: bool = True
    n_step: Lookahead = 3
    """Targets are n-step returns: this many real rewards before the target network's estimate."""
    target_rate: Annotated[Positive, Field(le=1)] = 0.01
    """Polyak averaging's tau: how far the target network moves towards the online one at each gradient step."""
    layer_norm: bool = True
    """Layer normalisation in the hidden layers, with each unit's weights kept at a length of 1."""

    @property
    def lookahead(self) -> int:
        """The n of the n-step returns."""
        return self.n_step


class ContinuousSettings(TargetSettings):
    """The settings of an off-policy actor-critic for continuous actions, such as SAC or TD3."""

    FOR_IMAGES: ClassVar[dict[str, Any]] = {
        "batch_size": 64,
        "learning_rate": 3e-4,
        "replay_size": 200_000,
        "updates_per_step": 0.5,
    }

    updates_per_step: Positive = 0.5
    n_step: Lookahead = 1
    noise_steps: NonNegative = 0.0
    """Correlation time of the Ornstein-Uhlenbeck exploration noise, in steps; 0 draws it afresh at each."""


class ModelSettings(ReplaySettings):
    """The settings of an agent with a world model."""

    SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """What each size but the smallest changes."""

    size: Annotated[Literal["small", "medium", "large"], AnyCase] = "small"
    """Sets the sizes that you do not: small suits a CPU, and large is the paper's."""
    envs: Count = 2
    hidden: Annotated[Widths, Field(min_length=1)] = (64, 64)
    memory: Annotated[Literal["gru"], AnyCase] = "gru"
    """The model's recurrent layer."""
    memory_size: Count = 64
    memory_blocks: Count = 1
    """The recurrent weights are cut into this many blocks, which makes a large memory cheaper."""
    code_size: Count = 16
    """Random variables in the stochastic latent state."""
    code_classes: Whole = 0
    """Values that each of those can take; 0 makes them Gaussian."""
    bins: Annotated[Count, Field(ge=3)] = 63
    """Rewards and values are predicted as a two-hot distribution over this many numbers, an odd count."""
    free_nats: NonNegative = 1.0
    """Free bits, in nats: the KL divergence that the model may spend on each observation at no cost."""
    kl_balance: NonNegative = 0.5
    """KL balancing: how hard the posterior is pulled towards the prior, beside the prior towards the posterior."""
    bit_depth: Annotated[Count, Field(le=8)] = 8
    """Bits kept of each byte of an image."""
    batch_size: Count = 256
    updates_per_step: Positive = 0.25
    learning_rate: Positive = 3e-3
    learning_rate_end: Fraction = 0.1
    max_grad_norm: NonNegative = 100.0

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings that a given `size` stands for."""
        small = {name: cls.model_fields[name].default for table in cls.SIZES.values() for name in table}
        return {**small, **cls.SIZES.get(str(given["size"]).lower(), {})} if "size" in given else {}

    @property
    def is_large(self) -> bool:
        """Whether the model is of a size that is quicker on a GPU."""
        return self.size != "small"

    @model_validator(mode="after")
    def _sizes_fit(self) -> "ModelSettings":
        if self.memory_size % self.memory_blocks:
            size = option("memory_size", self.memory_size)
            raise ValueError(f"{size} must be a multiple of {option('memory_blocks')}.")
        if self.bins % 2 == 0:
            raise ValueError(f"{option('bins')} must be odd, so that one of them is 0.")
        return self

    @staticmethod
    def for_spaces(has_images: bool) -> dict[str, Any]:
        """Returns the defaults that agents with a world model share, with or without images."""
        return {"steps": 100_000} | ({"replay_size": 200_000, "updates_per_step": 0.125} if has_images else {})

    @property
    def window(self) -> tuple[int, int, int]:
        """The numbers of a window's rows: no burn-in, a sequence to learn from, and one to look ahead to."""
        return 0, self.sequence_length, 1


class PlanningSettings(Settings):
    """The settings of planning by the cross-entropy method (CEM)."""

    horizon: Horizon = 15
    """Planning horizon: the decisions that a plan looks ahead."""
    candidates: Annotated[Count, Field(le=100_000)] = 48
    """Plans tried in each round of the search, which is by the cross-entropy method (CEM)."""
    elites: Count = 6
    """The best of those, which the next round is drawn around."""
    iterations: Annotated[Count, Field(le=1000)] = 3
    """Rounds of the search at each decision."""

    @model_validator(mode="after")
    def _elites_are_candidates(self) -> "PlanningSettings":
        if self.elites > self.candidates:
            elites, candidates = option("elites", self.elites), option("candidates", self.candidates)
            raise ValueError(f"{elites} cannot be more than {candidates}.")
        return self


Model = TypeVar("Model", bound=Settings)


def validated(model: type[Model], values: dict[str, Any]) -> Model:
    """Returns the settings of `model` among `values`, or raises UsageError. The rest are left for another model."""
    try:
        return model(**{name: value for name, value in values.items() if name in model.model_fields})
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not error["loc"]:
            raise UsageError(reason) from None
        if error["type"] == "missing":
            raise UsageError(f"{option(str(error['loc'][0]))} has no default and must be given.") from None
        raise UsageError(f"{option(str(error['loc'][0]))} cannot be {error['input']!r}: {reason}.") from None


def checked(model: type[Model], values: dict[str, Any]) -> Model:
    """Returns the settings that `values` give, and raises UsageError for any that `model` does not have."""
    reject_unknown(values, model)
    return validated(model, values)


def world_arguments(model: type[Model], given: dict[str, Any]) -> Model:
    """Returns a world's validated arguments. Raises ValueError, as any environment's constructor would."""
    try:
        return model(**given)
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
        key = str(error["loc"][0])
        if key not in model.model_fields:
            raise ValueError(f"there is no argument {key}.{suggestion(key, model.model_fields)}".rstrip(".")) from None
        raise ValueError(f"{key} cannot be {error['input']!r:.80}: {error['msg'].lower()}") from None


def reject_unknown(names: Iterable[str], *models: type[Settings], where: str = "") -> None:
    """Raises UsageError, with a suggestion, for a name that is a setting of none of the models."""
    known = [name for model in models for name in model.model_fields]
    for name in names:
        if name not in known:
            raise UsageError(f"There is no setting {name}{where}.{suggestion(name, known)}")
