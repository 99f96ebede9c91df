"""What an environment does besides following its seed. A short study finds it out before a run (see `study.py`)."""

from typing import Literal, NamedTuple


class Habits(NamedTuple):
    """How an environment departs from being deterministic given its seed and actions. The default is not at all."""

    generators: tuple[str, ...] = ()
    """The global random generators that it draws from. Each copy gets a state of its own for them."""
    reseeded: bool = False
    """Whether its own generators are seeded for it at each reset."""
    walks: Literal["", "reset", "step"] = ""
    """Which call moves it on, if an episode depends on how many came before it, as with a cursor in a data set."""
    shared: bool = False
    """Whether its copies in one process disturb each other."""
    repeats: bool = True
    """Whether a new copy, given the same seeds and actions, plays the same episodes."""
    holders: tuple[str, ...] = ()
    """The paths of the objects in it whose plain attributes are kept between episodes."""
    per_episode: frozenset[str] = frozenset()
    """The attributes that `reset` sets anew."""
    per_instance: frozenset[str] = frozenset()
    """The attributes that differ between copies with one history, such as a process's id. They are never kept."""
    carried: frozenset[str] = frozenset()
    """The attributes that were seen to outlast an episode."""
    unsaved: tuple[str, ...] = ()
    """The names of what outlasts an episode and cannot be kept."""
    warnings: tuple[str, ...] = ()
    """What else a user must be told."""

    def accommodations(self) -> list[str]:
        """Returns what is done about these habits, in sentences."""
        sentences = []
        if self.generators:
            names = " and ".join(self.generators)
            sentences.append(f"It draws from {names}, so each copy gets a state of that, seeded at each reset.")
        if self.reseeded:
            sentences.append("It does not follow the seed of reset, so its generators are seeded for it.")
        if self.walks:
            sentences.append(
                "An episode depends on those before it, so training starts each copy at another episode, "
                "and evaluation plays its episodes in order in one new copy."
            )
        if self.shared:
            sentences.append("Its copies share an object or a variable, so each runs in a process of its own.")
        if kept := sorted({name.rpartition(".")[2] for name in self.carried}):
            sentences.append(
                f"It keeps {', '.join(kept)} between episodes, and a resume or a restart brings that back."
            )
        return sentences

    def shortcomings(self) -> list[str]:
        """Returns what cannot be put right, in sentences."""
        sentences = []
        if not self.repeats:
            sentences.append(
                "The same seed and actions gave different steps, so one seed will not give one result, and a resumed "
                "run will start new episodes. To mend that, draw all randomness from self.np_random in reset and step."
            )
        if self.unsaved:
            sentences.append(
                f"It keeps {', '.join(self.unsaved)} between episodes, which a resume or a restart would lose. "
                "To keep that too, give it the methods state_dict() and load_state_dict(state)."
            )
        return [*sentences, *self.warnings]
