"""Lanes: the shares of a machine in which seeds train side by side."""

from typing import NamedTuple

from tutelage.util.resources import usable_cores, usable_gpus


class Lane(NamedTuple):
    cores: tuple[int, ...]
    gpu: str | None
    """Its card, if the machine has several."""

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that keep a process to this lane's card."""
        return {} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu}


def lanes_for(seeds: int) -> list[Lane]:
    """Returns a lane for each seed that can train at once. The cards are dealt out in turn."""
    cores, gpus = usable_cores(), usable_gpus()
    # Every seed has as many cores, whenever it runs, because their number decides a result's last bits.
    share = max(len(cores) // seeds, 1)
    lanes = []
    for number in range(min(len(cores), seeds)):
        gpu = gpus[number % len(gpus)] if len(gpus) > 1 else None
        lanes.append(Lane(tuple(cores[number * share : (number + 1) * share]), gpu))
    return lanes
