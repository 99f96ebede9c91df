"""Plans for every situation, in percent, as often as the LLM of Zhou et al. (2024) chose them.

Its mistakes are kept: acting without walking up to the thing, heading for what has not been seen, and dropping the
right key.
"""

from tutelage.core.briefing import Plan, Table

EXPLORE, GRAB, DROP, PUSH = ("explore",), ("pick up",), ("drop",), ("open",)


def fetch(key: str) -> Plan:
    return f"go to {key}", "pick up"


def unlock(door: str) -> Plan:
    return f"go to {door}", "open"


ONE_KEY: Table = {
    "I see nothing. I hold nothing.": {EXPLORE: 100},
    "I see [door]. I hold nothing.": {EXPLORE: 100},
    "I see [key]. I hold nothing.": {fetch("key"): 98, GRAB: 2},
    "I see [key], [door]. I hold nothing.": {fetch("key"): 94, GRAB: 4, ("go to key",): 2},
    "I see nothing. I hold [key].": {EXPLORE: 76, unlock("door"): 24},
    "I see [door]. I hold [key].": {unlock("door"): 92, fetch("key") + unlock("door"): 6, ("explore", "go to door"): 2},
}

TWO_KEYS: Table = {
    "I see nothing. I hold nothing.": {EXPLORE: 100},
    "I see [door A]. I hold nothing.": {EXPLORE: 100},
    "I see [key A]. I hold nothing.": {fetch("key A"): 87, GRAB: 13},
    "I see [key A], [door A]. I hold nothing.": {fetch("key A"): 84, GRAB: 16},
    "I see [key A], [door B]. I hold nothing.": {fetch("key A"): 73, GRAB: 27},
    "I see [key A], [key B]. I hold nothing.": {fetch("key A"): 81, GRAB: 19},
    "I see [key A], [key B], [door A]. I hold nothing.": {fetch("key A"): 94, GRAB: 6},
    "I see [key A], [key B], [door B]. I hold nothing.": {fetch("key B"): 72, GRAB: 24, fetch("key A"): 4},
    "I see nothing. I hold [key A].": {EXPLORE: 94, ("go to door A",): 6},
    "I see [door A]. I hold [key A].": {unlock("door A"): 72, PUSH: 28},
    "I see [door A]. I hold [key B].": {EXPLORE: 98, ("go to key B",): 2},
    "I see [key A]. I hold [key B].": {DROP: 100},
    "I see [key A], [door A]. I hold [key B].": {DROP: 100},
    "I see [key A], [door B]. I hold [key B].": {DROP: 71, unlock("door B"): 29},
}

TWO_DOORS: Table = {
    "I see nothing. I hold nothing.": {EXPLORE: 100},
    "I see [door 1]. I hold nothing.": {EXPLORE: 100},
    "I see [door 1], [door 2]. I hold nothing.": {EXPLORE: 100},
    "I see [key]. I hold nothing.": {fetch("key"): 100},
    "I see [key], [door 1]. I hold nothing.": {fetch("key"): 100},
    "I see [key], [door 1], [door 2]. I hold nothing.": {fetch("key"): 100},
    "I see nothing. I hold [key].": {EXPLORE: 100},
    "I see [door 1]. I hold [key].": {unlock("door 1"): 100},
    "I see [door 1], [door 2]. I hold [key].": {unlock("door 1"): 50, unlock("door 2"): 50},
}

BY_KEYS_AND_DOORS = {(1, 1): ONE_KEY, (2, 1): TWO_KEYS, (1, 2): TWO_DOORS}
