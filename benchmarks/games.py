"""Default PPO on two PettingZoo games: simple_spread, and tic-tac-toe by self-play against a random player."""

import shutil
from statistics import fmean

import numpy as np
from harness import RUNS, Results, table

import tutelage

SPREAD, TIC_TAC_TOE = "mpe2.simple_spread_v4:parallel_env", "classic/tictactoe-v3"
STEPS = {SPREAD: 1_000_000, TIC_TAC_TOE: 300_000}
SEEDS = {SPREAD: [0], TIC_TAC_TOE: [0, 1, 2]}  # one run of simple_spread takes over ten minutes
GAMES = 500
LINES = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]


def nearest_landmark(observation):
    """Steers for where the nearest one will be in a moment."""
    x, y = min(observation[4:10].reshape(3, 2), key=np.linalg.norm) - 0.4 * observation[:2]
    return 0 if max(abs(x), abs(y)) < 0.05 else (1 + (x > 0)) if abs(x) > abs(y) else (3 + (y > 0))


def win_or_block(observation):
    """Else the middle, a corner or a side."""
    marks, free = observation["observation"].reshape(9, 2), observation["action_mask"]
    urgent = [cell for side in (0, 1) for line in LINES if marks[line, side].sum() == 2 for cell in line]
    return next(cell for cell in [*urgent, 4, 0, 2, 6, 8, 1, 3, 5, 7] if free[cell])


def spread(policy):
    return {"return": round(tutelage.evaluate(policy, env=SPREAD, episodes=100, workers=0).return_mean, 2)}


def tic_tac_toe(policy):
    """The shares of games lost and won, moving first and moving second."""
    result = {}
    for order, own, other in (("first", "player_1", "player_2"), ("second", "player_2", "player_1")):
        played = tutelage.evaluate(policy, env=TIC_TAC_TOE, roles={other: "random"}, episodes=GAMES, workers=0)
        returns = np.array(played.player_returns[own])
        result |= {f"lost {order}": float((returns < 0).mean()), f"won {order}": float((returns > 0).mean())}
    return result


def trained(env, score, seed):
    out = RUNS / f"{score.__name__}-{seed}"
    run = tutelage.train("ppo", env, steps=STEPS[env], seed=seed, out=out, progress=False, eval_every=0, workers=0)
    result = score(run) | {"seconds": round(run.seconds)}
    shutil.rmtree(out)
    return result


if __name__ == "__main__":
    results = Results("games", __doc__)
    for env, score, script in ((TIC_TAC_TOE, tic_tac_toe, win_or_block), (SPREAD, spread, nearest_landmark)):
        name = score.__name__
        rows = {
            "random": results.measure(f"{name} random", score, "random"),
            "scripted": results.measure(f"{name} scripted", score, script),
        }
        seeds = {
            f"seed {seed}": results.measure(f"{name} seed {seed}", trained, env, score, seed) for seed in SEEDS[env]
        }
        if all((rows | seeds).values()):
            keys = list(rows["random"])
            rows |= seeds | {"mean": {key: round(fmean(run[key] for run in seeds.values()), 3) for key in keys}}
            table([name, *keys], [[label, *(result[key] for key in keys)] for label, result in rows.items()])
