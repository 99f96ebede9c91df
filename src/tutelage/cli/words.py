"""Telling a command's own arguments from the values of its options, wherever on the line they stand."""

import argparse
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

_OPTION = re.compile(r"--?[A-Za-z][^\s=]*(=|$)")
_NUMBER = re.compile(r"[-+]?\.?\d[\d_.]*(e[-+]?\d+)?[kmb]?", re.IGNORECASE)


@dataclass
class Words:
    """The indices of the words on a command line that are not options."""

    free: list[int] = field(default_factory=list)
    """The words that no option can take."""
    lists: list[list[int]] = field(default_factory=list)
    """For each option that takes a list, or that is unknown, the words that follow it."""

    @classmethod
    def of(cls, words: Sequence[str], options: Mapping[str, argparse.Action], ends: Collection[str] = ()) -> "Words":
        """Classifies the words. One in `ends` is an argument of the command even if it follows a list."""
        found = cls()
        wants_value, open_list = False, None
        for index, word in enumerate(words):
            if _OPTION.match(word):
                wants_value, open_list = False, None
                if "=" in word:
                    continue
                if word not in options or options[word].nargs == "+":
                    open_list = list[int]()
                    found.lists.append(open_list)
                else:
                    wants_value = options[word].nargs != 0
            elif wants_value:
                wants_value = False
            elif open_list is not None and not (open_list and word in ends):
                open_list.append(index)
            else:
                open_list = None
                found.free.append(index)
        return found


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def arguments_first(
    words: Sequence[str], options: Mapping[str, argparse.Action], needed: int, ends: Collection[str]
) -> list[str]:
    """Moves a command's own arguments in front of its options, where no list can swallow them.

    A list of numbers ends at the first word that is not one. Any other list gives up its last words if the command
    would else have fewer arguments than it needs.
    """
    if "--" in words:
        return list(words)
    found = Words.of(words, options, ends)
    indices = found.free
    for values in reversed(found.lists):
        if values and is_number(words[values[0]]):
            while not is_number(words[values[-1]]):
                indices.append(values.pop())
    for values in reversed(found.lists):
        while len(indices) < needed and len(values) > 1 and not is_number(words[values[-1]]):
            indices.append(values.pop())
    rest = [word for index, word in enumerate(words) if index not in indices]
    return [words[index] for index in sorted(indices)] + rest
