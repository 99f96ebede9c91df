"""Ways to ask for each task, written by a language model.

In a pattern, (a|b) is a choice and capitals are filled in. Those after the blank line are held out.
"""

import functools
import itertools
import re

WORDS = {"IT": "(it|the block|the object)"}

_SIDEWAYS = """
VERB IT from FROM to TO
VERB IT from the FROM to the TO
VERB IT to the TO
VERB IT (TOwards|TO|to your TO)
(please|now) VERB IT towards the TO side
VERB IT to the TO from the FROM
VERB IT away from the FROM side
starting (on|at) the FROM, VERB IT TO
give IT a NOUN to the TO
IT should be VERBED to the TO

could you VERB IT from FROM to TO
VERB IT across the table to the TO
from the FROM side, VERB IT over to the TO
I want IT VERBED towards the TO edge
"""
_PLACING = """
(put|place|set|drop|leave) IT WHERE the box
(put|set|lay) IT down WHERE the box
(let go of|release) IT WHERE the box
(please|now) (put|drop) IT WHERE the box
carry IT WHERE the box and (let go|release it)
IT (belongs|should be left) WHERE the box

could you place IT WHERE the box for me
deposit IT WHERE the box
bring IT WHERE the box, then drop it
I want IT put down WHERE the box
"""
_HOLDING = """
(hold|keep|dangle|suspend) IT WHERE the box
(hold|keep) IT (still|steady) WHERE the box
(please|now) hold IT WHERE the box
carry IT WHERE the box and (keep hold of it|hold it there)
without letting go, bring IT WHERE the box
IT should be held WHERE the box

could you hold IT WHERE the box for me
hover with IT WHERE the box
bring IT WHERE the box, and keep holding it
I want IT held WHERE the box
"""
_MOVING = """
(move|bring|shift|take) IT WHERE
(please|now) (move|get) IT WHERE
IT should (go|be moved) WHERE
make IT (go|end up) WHERE

could you move IT WHERE for me
I want IT WHERE
guide IT WHERE
"""
_NUDGING = """
(push|shove|slide|move) IT (slightly|a little|a bit|just a little)
(nudge|tap|bump) IT
push IT so that it (slightly|barely) moves
give IT a (small|gentle|light) (push|nudge)

could you nudge IT a tiny bit
gently poke IT
I want IT pushed only slightly
"""
_LIFTING = """
(pick|lift) IT up
(pick|lift) up (the block|the object)
(lift|take|raise|pick) IT (off|from) the table
(please|now) (lift|pick up|grab) (the block|the object)
IT should be (picked up|lifted)

could you pick IT up for me
hoist IT off the surface
I want IT lifted from the table
"""
_PUSH = {"VERBED": "(pushed|shoved)", "VERB": "(push|shove|slide)", "NOUN": "(push|shove)"}
_PULL = {"VERBED": "(pulled|dragged)", "VERB": "(pull|drag|draw)", "NOUN": "(pull|tug)"}
_RIGHTWARDS, _LEFTWARDS = {"FROM": "left", "TO": "right"}, {"FROM": "right", "TO": "left"}
_BEHIND, _IN_FRONT = {"WHERE": "(behind|at the back of)"}, {"WHERE": "(in front of|on the near side of)"}

PATTERNS: dict[str, tuple[str, dict[str, str]]] = {
    "push_left_to_right": (_SIDEWAYS, _PUSH | _RIGHTWARDS),
    "push_right_to_left": (_SIDEWAYS, _PUSH | _LEFTWARDS),
    "push_slightly": (_NUDGING, {}),
    "move_towards_camera": (_MOVING, {"WHERE": "(towards|closer to|nearer to) (the camera|me)"}),
    "move_away_from_camera": (_MOVING, {"WHERE": "(away from|farther from|further from) (the camera|me)"}),
    "pull_left_to_right": (_SIDEWAYS, _PULL | _RIGHTWARDS),
    "pull_right_to_left": (_SIDEWAYS, _PULL | _LEFTWARDS),
    "pick_up": (_LIFTING, {}),
    "move_up": ("(raise|lift) IT (higher|further)" + _MOVING, {"WHERE": "(up|upwards|higher|higher up)"}),
    "move_down": ("lower IT" + _MOVING, {"WHERE": "(down|downwards|lower|lower down)"}),
    "move_closer": (_MOVING, {"WHERE": "(towards|closer to|nearer to) the box"}),
    "move_farther": (_MOVING, {"WHERE": "(away from|farther from|further from) the box"}),
    "hold_over": (_HOLDING, {"WHERE": "(over|above)"}),
    "hold_behind": (_HOLDING, _BEHIND),
    "hold_in_front": (_HOLDING, _IN_FRONT),
    "put_behind": (_PLACING, _BEHIND),
    "put_in_front": (_PLACING, _IN_FRONT),
    "put_next_to": (_PLACING, {"WHERE": "(next to|beside)"}),
    "put_into": (_PLACING, {"WHERE": "(into|in|inside)"}),
    "put_onto": (_PLACING, {"WHERE": "(onto|on|on top of)"}),
}


@functools.cache
def phrasings(task: str, held_out: bool) -> tuple[str, ...]:
    """Every sentence that the task's training or held-out patterns can make."""
    text, words = PATTERNS[task]
    for word, replacement in (words | WORDS).items():
        text = text.replace(word, replacement)
    training, unseen = text.strip().split("\n\n")
    sentences: list[str] = []
    for pattern in (unseen if held_out else training).splitlines():
        choices = [piece.split("|") for piece in re.split(r"[()]", pattern)]
        sentences += map("".join, itertools.product(*choices))
    return tuple(dict.fromkeys(sentences))
