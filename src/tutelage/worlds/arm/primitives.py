"""Dynamic movement primitives (Ijspeert et al., 2013), in the form of Hoffmann et al. (2009).

A critically damped spring pulls towards the goal, and a forcing term that fades with the phase bends the path:

    y'' = RATE² (goal - y - phase (goal - start) + phase forcing) - 2 RATE y'

That is linear in the goal and the weights, so it is solved once, and a path is a matrix product.
"""

import numpy as np

RATE, FADE = 12.0, 4.5
LARGEST_BEND = 0.2
"""How far a weight of 1 takes the path from the straight one, in metres."""
FINE = 20


class Primitive:
    """A movement primitive at `times`, which are evenly spaced from one step after 0. It is all but over at 1."""

    def __init__(self, bases: int, times: np.ndarray) -> None:
        dt = times[0] / FINE
        fine = np.arange(len(times) * FINE)[:, None] * dt
        phase = np.exp(-FADE * fine)
        width = 0.6 / max(bases, 1)
        bumps = np.exp(-2 * ((fine - (np.arange(bases) + 0.5) * width) / width) ** 2)
        place = speed = np.zeros(1 + bases)
        places = []
        for pull in np.hstack([1 - phase, phase * bumps]):
            speed = speed + dt * (RATE**2 * (pull - place) - 2 * RATE * speed)
            place = place + dt * speed
            places.append(place)
        self.responses = np.array(places[FINE - 1 :: FINE])
        """The paths' responses to a unit of the goal and of each weight, shaped (time, 1 + basis)."""
        self.responses[:, 1:] *= LARGEST_BEND / self.responses[:, 1:].max(0)

    def path(self, offset: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The offsets from the start, shaped (time, 3), for weights shaped (basis, 3)."""
        return self.responses @ np.vstack([offset, weights])

    def weights_through(self, offset: np.ndarray, places: dict[int, np.ndarray]) -> np.ndarray:
        """The weights whose path comes nearest to some places at some times, by ridge regression."""
        rows = self.responses[list(places)]
        bends, wanted = rows[:, 1:], np.array(list(places.values())) - rows[:, :1] * offset
        return np.linalg.solve(bends.T @ bends + 1e-4 * np.eye(bends.shape[1]), bends.T @ wanted)
