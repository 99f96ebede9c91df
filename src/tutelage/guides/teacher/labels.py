"""A teacher's advice as a label: the probability of each option of each choice, then the continuous entries."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tutelage.core.actions import ActionSpace
from tutelage.core.errors import ContractError
from tutelage.core.spaces import Part


def unlabelled(space: ActionSpace, *shape: int) -> np.ndarray:
    """Returns labels of NaN, which marks a step on which the teacher has nothing to say."""
    return np.full((*shape, sum(space.choices) + space.continuous), np.nan, np.float32)


def of_actions(space: ActionSpace, actions: np.ndarray) -> np.ndarray:
    """Returns the one-hot labels of an agent's action vectors."""
    options = [actions[..., [index]] == np.arange(count) for index, count in enumerate(space.choices)]
    return np.concatenate([*options, actions[..., len(space.choices) :]], -1, dtype=np.float32)


def of_advice(space: ActionSpace, advice: Any) -> np.ndarray:
    """Returns the label of an action in the environment's terms, where any discrete part may be probabilities."""
    probs, values = [], {}
    for part in space.parts:
        values[part.name] = np.zeros((1, *part.shape), part.stored_dtype)
        given = part.select(advice)
        if part.discrete and _holds_probabilities(part, given):
            probs += _checked_probabilities(part, given)
            continue
        part.write(advice, values[part.name][0, ...])
        if part.discrete:
            chosen = (values[part.name] - part.low).flat
            probs += [np.arange(count) == option for count, option in zip(part.levels, chosen, strict=True)]
    entries = space.encode_parts(values)[0, len(space.choices) :]
    if not np.isfinite(entries).all():
        raise ContractError("the action holds a number that is not finite")
    return np.concatenate([*probs, np.clip(entries, *space.limits)])


def within_mask(space: ActionSpace, labels: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Moves all of the probability to allowed options. Advice that is wholly forbidden becomes none."""
    if mask is None:
        return labels
    labels = labels.copy()
    for options in _choices(space):
        allowed = labels[..., options] * mask[..., options]
        total = allowed.sum(-1, keepdims=True)
        labels[..., options] = allowed / np.where(total > 0, total, np.nan)
    return np.where(np.isnan(labels).any(-1, keepdims=True), np.float32(np.nan), labels)


def sample_actions(space: ActionSpace, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Returns an action vector sampled from each label, or NaN where there is no label."""
    indices = []
    for options in _choices(space):
        cumulative = labels[..., options].cumsum(-1)
        uniforms = generator.random((*labels.shape[:-1], 1))
        indices.append((cumulative <= uniforms * cumulative[..., -1:]).sum(-1, keepdims=True))
    actions = np.concatenate([*indices, labels[..., sum(space.choices) :]], -1, dtype=np.float32)
    return np.where(np.isnan(labels[..., :1]), np.float32(np.nan), actions)


def hardened(space: ActionSpace, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Returns hard labels: each soft one is replaced by an action sampled from it."""
    return np.where(np.isnan(labels), labels, of_actions(space, sample_actions(space, labels, generator)))


def _choices(space: ActionSpace) -> Iterator[slice]:
    ends = np.cumsum(space.choices, dtype=int)
    return map(slice, ends - space.choices, ends)


def _holds_probabilities(part: Part, given: Any) -> bool:
    try:
        return np.shape(given) == (*part.shape, max(part.levels))
    except ValueError:
        raise ContractError(f"{part.name} is not an array of numbers: {given!r:.80}") from None


def _checked_probabilities(part: Part, given: Any) -> list[np.ndarray]:
    table = np.asarray(given).reshape(part.size, -1)
    rows = [row[:count] for row, count in zip(table, part.levels, strict=True)]
    if table.dtype.kind not in "biuf" or not all((row >= 0).all() and abs(row.sum() - 1) < 0.02 for row in rows):
        raise ContractError(f"probabilities must be at least 0 and add up to 1, unlike {given!r:.80}")
    return [row / row.sum() for row in rows]
