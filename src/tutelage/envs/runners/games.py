"""Stepping a PettingZoo environment. A player that has nothing new at a step gets a row of padding."""

import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tutelage.core.errors import ContractError
from tutelage.core.extras import PEERS
from tutelage.core.roles import Kind, PlayerSpecs, Spaces, own_mask
from tutelage.envs.runners.player_slot import PlayerSlot, checked_reward, five_values, observation_and_info
from tutelage.envs.runners.runner import NOT_RESET, EnvRunner, Episode
from tutelage.envs.workers.shared_buffer import EXTRA, HEADER

MOST_PLAYERS = 1024
COMMON = "common"


def player_name(agent: Any) -> str:
    """Returns a name that can be part of file names and keys. PettingZoo's ids can be anything."""
    return re.sub(r"[^\w-]+", "_", str(agent))


class RewardsDisagreeError(ContractError):
    """A turn-based game's two accounts of a player's reward differ."""


class GameRunner(EnvRunner):
    """Runs one copy of a PettingZoo environment."""

    KIND: ClassVar[Kind]

    @classmethod
    def specs_of(cls, env: Any, started: Any = NOT_RESET) -> PlayerSpecs:
        agents = list(getattr(env, "possible_agents", ()))
        if not 0 < len(agents) <= MOST_PLAYERS or len(set(map(player_name, agents))) < len(agents):
            raise ContractError(
                f"possible_agents must list 1 to {MOST_PLAYERS} players, whose names differ in letters or digits"
            )
        infos: Mapping = {}
        if started is not NOT_RESET:
            infos = observation_and_info(started)[1] if cls.KIND == "parallel" else env.infos
        in_info = any(isinstance(info, Mapping) and "action_mask" in info for info in infos.values())

        def spaces(agent: Any) -> Spaces:
            seen = env.observation_space(agent)
            return Spaces.of(seen, env.action_space(agent), own_mask(seen) or ("info" if in_info else None))

        return PlayerSpecs.inferred({player_name(agent): spaces(agent) for agent in agents}, cls.KIND)

    def agent_of(self, slot: PlayerSlot) -> Any:
        return self._agents[self.slots.index(slot)]

    def acting(self) -> list[PlayerSlot]:
        return [self.slots[index] for index in self._acting]

    def _step(self, action: Any, encoded: np.ndarray) -> Episode | None:
        actions = {}
        for slot in self.acting():
            actions[self.agent_of(slot)] = slot.spaces.action.decode(encoded[None, slot.columns])[0]
        before = self._returns.sum()
        start = self.length
        self._clear()
        self._advance(actions)
        self.running = bool(self._alive) and self.length < self.cap
        self._seal(self.length - start, float(self._returns.sum() - before), first=False, terminal=False)
        if self.running:
            return None
        returns = {f"return/{slot.player}": float(total) for slot, total in zip(self.slots, self._returns, strict=True)}
        return self._episode(capped=self._capped) | returns

    def _advance(self, actions: dict[Any, Any]) -> None:
        raise NotImplementedError

    def _begin(self, started: Any) -> None:
        self._agents = list(self.env.possible_agents)
        self._indices = {agent: index for index, agent in enumerate(self._agents)}
        self._alive: set[Any] = set()
        self._returns, self._owed, self._peers_owed = np.zeros((3, len(self.slots)))
        self._capped = False
        self._clear()

    def _clear(self) -> None:
        self._acting: list[int] = []
        for slot in self.slots:
            slot.blank()

    def _index(self, agent: Any) -> int:
        if agent not in self._indices:
            raise ContractError(f"the player {agent!r} is not in possible_agents")
        return self._indices[agent]

    def _credit(self, rewards: Mapping) -> None:
        """Adds rewards to the players' returns, and to what each is owed in its next row."""
        earned = np.zeros(len(self.slots))
        for agent, reward in rewards.items():
            earned[self._index(agent)] = checked_reward(reward)
        self._returns += earned
        self._owed += earned
        self._peers_owed += earned @ self.specs.peers

    def _account(self, rewards: Mapping, infos: Mapping) -> None:
        self._credit(rewards)
        common = infos.get(COMMON) if COMMON not in self._indices else None
        for agent, info in infos.items():
            if agent in self._indices and info:
                common = info.get(COMMON, common)
                self._track_info({key: value for key, value in info.items() if key != COMMON}, f"{player_name(agent)}/")
        self._track_info(common if isinstance(common, Mapping) else {}, "")

    def _write(self, agent: Any, observation: Any, info: Mapping, terminated: bool, truncated: bool) -> None:
        index = self._index(agent)
        slot = self.slots[index]
        cut = self.length >= self.cap and not (terminated or truncated)
        last = bool(terminated or truncated or cut)
        try:
            slot.write_observation(observation, bool(terminated))
            slot.read_extras(self.env, observation, info)
            mask = (slot.observation if slot.spaces.mask == "observation" else info).get("action_mask")
            if mask is not None and slot.mask is not None:
                slot.write_mask(lambda: mask, acts=not last)
            elif mask is not None and slot.spaces.action.choices:
                raise ContractError("step gives an action_mask, so reset must give one too, for some player")
        except ContractError as error:
            raise ContractError(f"for {slot.player}, {error}") from None
        reward = checked_reward(float(self._owed[index]))
        HEADER.pack_into(slot.raw, 0, 0, 0, reward, agent not in self._alive, last, bool(terminated), True)
        slot.record[EXTRA + PEERS] = self._peers_owed[index]
        self._owed[index] = self._peers_owed[index] = 0
        self._capped |= cut
        if last:
            self._alive.discard(agent)
        else:
            self._alive.add(agent)
            self._acting.append(index)

    def _dismiss(self, agent: Any, terminated: bool, truncated: bool) -> None:
        """Writes the last row of a player that leaves with no final observation."""
        self._write(agent, self.slots[self._index(agent)].observation, {}, terminated, truncated)


class ParallelRunner(GameRunner):
    """Runs a game in which all players act at once."""

    KIND = "parallel"

    def _begin(self, started: Any) -> None:
        super()._begin(started)
        observations, infos = observation_and_info(started)
        self._write_all(observations, {}, {}, infos)
        if not self._alive:
            raise ContractError("after reset, agents must hold the players that are in the game")

    def _advance(self, actions: dict[Any, Any]) -> None:
        observations, rewards, terminations, truncations, infos = results = five_values(self._call_step(actions))
        if not all(isinstance(result, Mapping) for result in results):
            raise ContractError("each of the five values that step returns must be a dict by player")
        self._account(rewards, infos)
        self._write_all(observations, terminations, truncations, infos)

    def _write_all(self, observations: Mapping, terminations: Mapping, truncations: Mapping, infos: Mapping) -> None:
        present = set(self.env.agents)
        for agent in sorted(present | self._alive, key=self._index):
            truncated = truncations.get(agent, False)
            terminated = terminations.get(agent, False) or (agent not in present and not truncated)
            if agent in observations:
                if agent in self._alive or not (terminated or truncated):
                    self._write(agent, observations[agent], infos.get(agent) or {}, terminated, truncated)
            elif not (terminated or truncated):
                raise ContractError(f"{agent} is in agents, but has no observation")
            elif agent in self._alive:
                self._dismiss(agent, terminated, truncated)


class TurnRunner(GameRunner):
    """Runs a turn-based (AEC) game. A player gets a row when its turn comes, and when it leaves."""

    KIND = "turns"
    _fills_rewards = _accumulates = False
    """Whether `rewards`, and whether `last()`, has ever shown a reward."""

    def _begin(self, started: Any) -> None:
        super()._begin(started)
        self._next_turn()
        if not self._alive:
            raise ContractError("after reset, agent_selection must be a player that is in the game")

    def _advance(self, actions: dict[Any, Any]) -> None:
        self._call_step(actions[self.env.agent_selection])
        self._account(self.env.rewards, self.env.infos)
        self._fills_rewards = self._fills_rewards or bool(self._owed.any())
        self._next_turn()

    def _reconcile(self, agent: Any) -> None:
        """Checks the sum of a player's `rewards` against what `last()` shows it. A game may fill just one of them."""
        try:
            shown = checked_reward(self.env.last(observe=False)[1])
        except (AttributeError, KeyError):  # it has no _cumulative_rewards
            return
        summed = self._owed[self._index(agent)]
        self._accumulates = self._accumulates or shown != 0
        if not self._accumulates or math.isclose(shown, summed, rel_tol=1e-4, abs_tol=1e-6):
            return
        if self._fills_rewards:
            raise RewardsDisagreeError(
                f"last() shows {agent} a reward of {shown:g}, but its `rewards` since its last turn add up to "
                f"{summed:g}. In step, set the mover's _cumulative_rewards to 0, call _clear_rewards(), "
                "fill in `rewards`, and call _accumulate_rewards()"
            )
        self._credit({agent: shown})

    def _next_turn(self) -> None:
        env = self.env
        written = set()
        while env.agents:
            agent = env.agent_selection
            ended = env.terminations[agent], env.truncations[agent]
            if agent in written:
                if any(ended):
                    raise ContractError(f"{agent} is done, so step(None) must remove it from agents")
                raise ContractError(f"{agent} left the game and came back before anyone had moved")
            self._reconcile(agent)
            self._write(agent, env.observe(agent), env.infos[agent], *ended)
            written.add(agent)
            if not any(ended):
                break
            env.step(None)
        for agent in sorted(self._alive - written, key=self._index):
            if agent not in env.agents:
                self._dismiss(agent, terminated=True, truncated=False)
            elif self.length >= self.cap:
                ended = env.terminations[agent], env.truncations[agent]
                self._write(agent, env.observe(agent), env.infos[agent], *ended)
