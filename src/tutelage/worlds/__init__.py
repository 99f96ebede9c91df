"""Built-in environments. This module imports none of them, and so no JAX."""

import importlib
from typing import Any, NamedTuple

import gymnasium
import pettingzoo
from pettingzoo.utils import parallel_to_aec

from tutelage.worlds.game import Game
from tutelage.worlds.world import World


class Listing(NamedTuple):
    """A built-in environment's entry in the registry."""

    entry_point: str
    summary: str
    is_game: bool = False
    is_compiled: bool = True


WORLDS = {
    "tutelage/CartPole-v0": Listing("classic.cartpole:CartPole", "Balance a pole on a cart, as in CartPole-v1."),
    "tutelage/Pendulum-v0": Listing("classic.pendulum:Pendulum", "Swing a pendulum up, as in Pendulum-v1."),
    "tutelage/Pusher-v0": Listing("classic.line:Pusher", "Push a point up a bump; its best value is known exactly."),
    "tutelage/Hill-v0": Listing("classic.line:Hill", "Hover by a cliff's edge; its best value has a jump."),
    "tutelage/DoorKey-v0": Listing("doors.world:DoorKey", "Explore a room, find the key and open the door."),
    "tutelage/ColoredDoorKey-v0": Listing("doors.world:ColoredDoorKey", "The same with two keys, of which one fits."),
    "tutelage/LavaDoorKey-v0": Listing("doors.world:LavaDoorKey", "The same with a cell of lava."),
    "tutelage/TwoDoor-v0": Listing("doors.world:TwoDoor", "A large room with the key in the middle, and two doors."),
    "tutelage/Snake-v0": Listing("snake.world:Snake", "Eat and grow among other snakes, from pixels or range sensors."),
    "tutelage/PassWater-v0": Listing("soft.water:PassWater", "Carry a cup of water to a line without spilling."),
    "tutelage/PourWater-v0": Listing("soft.water:PourWater", "Pour all the water into another cup."),
    "tutelage/PourWaterAmount-v0": Listing("soft.water:PourWaterAmount", "Pour water up to a mark."),
    "tutelage/RopeFlatten-v0": Listing("soft.rope:RopeFlatten", "Pull a tangled rope straight with two pickers."),
    "tutelage/RopeConfiguration-v0": Listing("soft.rope:RopeConfiguration", "Lay a rope out as a letter."),
    "tutelage/ClothFlatten-v0": Listing("soft.cloth:ClothFlatten", "Spread a crumpled cloth."),
    "tutelage/ClothFold-v0": Listing("soft.cloth:ClothFold", "Fold a flat cloth in half."),
    "tutelage/ClothFoldCrumpled-v0": Listing("soft.cloth:ClothFoldCrumpled", "Fold a crumpled cloth in half."),
    "tutelage/ClothFoldDrop-v0": Listing("soft.cloth:ClothFoldDrop", "Drop a hanging cloth so that it lands folded."),
    "tutelage/ClothDrop-v0": Listing("soft.cloth:ClothDrop", "Swing a hanging cloth so that it lands flat."),
    "tutelage/TransportTorus-v0": Listing("soft.torus:TransportTorus", "Carry a rigid ring on a pedestal."),
    "tutelage/RigidClothFold-v0": Listing("soft.cloth:RigidClothFold", "Fold two hinged plates."),
    "tutelage/RigidClothDrop-v0": Listing("soft.cloth:RigidClothDrop", "Swing a rigid plate so that it lands flat."),
    "tutelage/Arm-v0": Listing("arm.world:Arm", "Tell a robot arm which of 20 things to do.", is_compiled=False),
    "tutelage/Commons-v0": Listing(
        "commons.world:Commons", "Harvesters share apples that regrow only near others.", is_game=True
    ),
}
JAX_STYLES = {
    "GymnaxWorld": ("reset", "step", "default_params", "action_space"),
    "BraxWorld": ("reset", "step", "action_size"),
    "PgxWorld": ("init", "step", "num_players"),
}
"""Each class of `adapters`, with the attributes by which its environments are known."""


def world_class(env_id: str) -> type[World]:
    module, name = WORLDS[env_id].entry_point.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def as_world(made: Any) -> World | None:
    """Returns what a user's function made as a world, if it is one or is a JAX environment of a known shape."""
    if isinstance(made, World):
        return made
    if isinstance(made, gymnasium.Env | gymnasium.vector.VectorEnv | pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        return None
    env, *params = made if isinstance(made, tuple) and len(made) == 2 else (made,)
    for adapter, attributes in JAX_STYLES.items():
        if all(hasattr(type(env), name) or hasattr(env, name) for name in attributes):
            return getattr(importlib.import_module(f"{__name__}.adapters"), adapter)(env, *params)
    return None


def as_env(world: World, render_mode: str | None = None) -> Any:
    """Returns the world as a Gymnasium environment, or as a PettingZoo one if it is a game."""
    from tutelage.worlds.game_env import GameEnv
    from tutelage.worlds.gym_env import WorldEnv

    return GameEnv(world, render_mode) if isinstance(world, Game) else WorldEnv(world, render_mode)


def make_env(env_id: str, render_mode: str | None = None, **arguments: Any) -> Any:
    return as_env(world_class(env_id)(**arguments), render_mode)


def make_aec_env(env_id: str, **arguments: Any) -> pettingzoo.AECEnv:
    return parallel_to_aec(make_env(env_id, **arguments))


def register_worlds() -> None:
    for env_id, listing in WORLDS.items():
        if not listing.is_compiled:
            gymnasium.register(env_id, f"{__name__}.{listing.entry_point}")
        elif listing.is_game:
            pettingzoo.register("parallel", env_id, f"{__name__}:make_env", kwargs={"env_id": env_id})
            pettingzoo.register("aec", env_id, f"{__name__}:make_aec_env", kwargs={"env_id": env_id})
        else:
            gymnasium.register(env_id, f"{__name__}:make_env", kwargs={"env_id": env_id})
