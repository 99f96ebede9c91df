"""The settings of the built-in guides, apart from the guides so that a run imports only those that it uses."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tutelage.core.settings import AnyCase, Count, Fraction, NonNegative, Number, Positive, Settings, listed


class HindsightSettings(Settings):
    her: bool = False
    """Hindsight experience replay (HER), for environments with achieved_goal, desired_goal and compute_reward."""
    her_share: Fraction = 0.8
    """The share of samples whose goal is swapped for one reached later in their episode."""


class RelabellingSettings(Settings):
    relabel: bool = False
    """Replay each episode as an attempt at any task that fits its scene, for environments with instructions."""
    relabel_boost: Annotated[Number, Field(ge=1)] = 8.0
    """A step that paid 1 for a task is replayed for it this many times as often as one that paid nothing."""


class NoveltySettings(Settings):
    novelty: bool = True
    """Pay a bonus for new observations until the environment's own reward has been found. Dense tasks get none."""
    novelty_weight: Positive = 1.0
    """A factor on that bonus."""
    novelty_finds: Count = 200
    """The bonus fades out over this many rewarded steps."""


class ClippingSettings(Settings):
    clip_rewards: bool = False
    """Reward clipping: learn from rewards clipped to the range -1 to 1. Returns are reported unclipped."""


class SVOSettings(Settings):
    svo: Annotated[tuple[Annotated[Number, Field(ge=-180, le=180)], ...], BeforeValidator(listed)] = ()
    """Social value orientation in degrees, for all players or for each: 0 selfish, 45 prosocial, 90 altruistic."""
    svo_rule: Annotated[Literal["blend", "angle"], AnyCase] = "blend"
    """blend mixes a player's reward with its peers'; angle penalises it when their split is not the one it wants."""
    svo_smoothing: Annotated[Number, Field(ge=1)] = 5.0
    """Rewards are averaged over about this many steps."""
    svo_weight: NonNegative = 1.0
    """With the rule angle, the penalty at each step for each radian."""


class CPCSettings(Settings):
    cpc: bool = False
    """Contrastive predictive coding (CPC), an auxiliary loss for agents with memory."""
    cpc_steps: Annotated[Count, Field(le=64)] = 4
    """How many steps ahead memory has to predict."""
    cpc_weight: Positive = 0.1
    """Weight of the CPC loss."""


class CURLSettings(Settings):
    curl: bool = False
    """CURL, for images: a contrastive loss on random crops."""
    curl_weight: Positive = 0.01
    """Weight of the CURL loss."""


class DrQSettings(Settings):
    drq: bool = False
    """DrQ image augmentation: each image is shifted at random whenever it is replayed."""
