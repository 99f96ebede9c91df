"""Which environment arguments are plainly harmless, and so may be written into a run that others will see.

No list of suspicious names is complete, so a value needs a reason to be let in. The suspicious names here only
take such reasons away.
"""

import enum
import functools
import inspect
import re
import typing
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from tutelage.core.errors import UsageError
from tutelage.envs.config import VARIABLE, EnvConfig
from tutelage.util.code import Code
from tutelage.util.definition import nested_code
from tutelage.util.installed import is_users_module

SIMULATORS = ("tutelage.", "gymnasium.envs.", "pettingzoo.", "ale_py.", "minigrid.", "mpe2.", "shimmy.")
"""The packages whose environments log in nowhere."""

_PASSWORD = re.compile(r"pass(word|wd|phrase)|api.?key", re.IGNORECASE)
# Games have tokens and keys too, but short ones.
_TOKEN = re.compile(r"secret|credential|authoriz|bearer|(token|(^|[_-])key|(^|[_-])auth)$", re.IGNORECASE)
_LOGIN_IN_ADDRESS = re.compile(r"(?<=://)[^/@\s]+@|[?&](\w*(key|token|secret|password)|sig)=[^&]*", re.IGNORECASE)
_SUSPICIOUS = re.compile(
    r"secret|credential|cookie|(pwd|passcode|token|key|auth)$|(^|_)(pw|pass|psk|pin|otp|cvv|code|login|session)(_?\d+)?$"
)
_QUANTITY = re.compile(
    r"(^|_)(n|num|max|min|seed|steps?|frames|size|count|length|limit|horizon|capacity|start|end)(_|$)"
)
_PLAIN_TEXT = re.compile(
    r"""
    .? | [^\W\d]{2,4}                                                   # a mark, or a word too short for a password
    | \d{1,4}(x\d{1,4})+ | v\d{1,2}                                     # a size or a version
    | (19|20)\d\d[-_/][01]\d([-_/][0-3]\d([T\ ][\d:]{5,8})?)?           # a date
    | ([A-Za-z_]+/)?[A-Za-z][\w-]*-v\d{1,2}                             # an environment's id
    | [\w./~-]+\.(csv|tsv|txt|jsonl?|ya?ml|toml|xml|np[yz]|parquet|h5|png|log)  # a file that is yet to be made
    | human | rgb_array | ansi | rgb | state | pixels | cpu | cuda | auto | none | default | random | discrete
    | continuous | train | test | eval | validation | easy | medium | normal | hard | small | large | sparse | dense
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"[A-Za-z][A-Za-z_ -]{0,30}\d{0,2}[A-Za-z]?")


class ArgumentScreen:
    """Decides which arguments of some environments are harmless. Their code is read only when a value calls for it."""

    def __init__(self, *envs: Code) -> None:
        self._envs = envs

    def passes(self, name: str, value: str | float) -> bool:
        """Whether a value is harmless. `name` is the argument's, with the keys that lead to it joined by dots."""
        text = str(value)
        if text.startswith(VARIABLE):
            return True
        if str(without_credentials(name, value)) != text:
            return False
        if is_suspicious(name):
            return len(text) <= (1 if isinstance(value, str) else 2) or self._are_simulators
        if isinstance(value, str):
            return bool(_PLAIN_TEXT.fullmatch(text)) or self.knows(text) or self._are_simulators
        is_quantity = any(_QUANTITY.search(snake_case(key)) for key in name.split("."))
        return _is_ordinary(value) or is_quantity or self._are_simulators

    def passes_key(self, key: str) -> bool:
        """Whether a key of a table within an argument is harmless."""
        return bool(_WORD.fullmatch(key) or re.fullmatch(r"\d{1,3}", key)) or self.passes("", key)

    def knows(self, text: str) -> bool:
        """Whether it is a word that the environment's own code spells out."""
        return bool(_WORD.fullmatch(text)) and text in self._words

    @functools.cached_property
    def _makers(self) -> list[Any]:
        return [_maker(env) for env in self._envs]

    @functools.cached_property
    def _are_simulators(self) -> bool:
        modules = [f"{getattr(maker, '__module__', '')}." for maker in self._makers]
        return bool(modules) and all(module.startswith(SIMULATORS) for module in modules)

    @functools.cached_property
    def _words(self) -> set[str]:
        return set(_spelt_out(self._makers))


def without_credentials(name: str, value: Any) -> Any:
    """Returns a value without hint password or token, which may be renewed within one run."""
    key = name.rpartition(".")[2]
    if isinstance(value, bool) or not isinstance(value, str | int | float) or str(value).startswith(VARIABLE):
        return value
    if _PASSWORD.search(key) or (len(str(value)) >= 8 and _TOKEN.search(key)):
        return ""
    return _LOGIN_IN_ADDRESS.sub("", value) if isinstance(value, str) else value


def is_suspicious(name: str) -> bool:
    return any(_SUSPICIOUS.search(snake_case(key)) or _PASSWORD.search(key) for key in name.split("."))


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _is_ordinary(number: float) -> bool:
    """Whether it is a float, a round number or a power of two. Any other could be an account or a code."""
    if isinstance(number, float):
        return True
    size = abs(int(number))
    return len(str(size).rstrip("0")) <= 4 or size.bit_count() == 1


def _maker(env: Code) -> Any:
    """Returns the class or function behind a name. Opening the environment reports what is wrong with one."""
    with suppress(UsageError, ImportError, AttributeError, gymnasium.error.Error):
        spec = EnvConfig(env).located().spec or gymnasium.registry.get(env.attribute)
        maker = spec.entry_point if spec else env.load()
        return load_env_creator(maker) if isinstance(maker, str) else maker
    return None


def _spelt_out(makers: list[Any]) -> Iterator[str]:
    """Yields the text in the makers' code, signatures and collections, and in those of the nearby code that they use.

    A variable or a table's entry that holds one piece of text may have been read from anywhere, and does not count.
    """
    packages = {str(getattr(maker, "__module__", "")).partition(".")[0] for maker in makers}
    waiting = list(makers)
    seen = {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            waiting += [*value, *(entry for entry in value.values() if not isinstance(entry, str))]
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif isinstance(value, enum.EnumType):
            members: dict[str, enum.Enum] = dict(value.__members__)
            waiting += [*members, *(member.value for member in members.values())]
        elif isinstance(value, functools.partial):
            waiting.append(value.func)
        elif typing.get_origin(value):
            waiting += typing.get_args(value)
        elif isinstance(value, type | FunctionType) and _is_near(str(value.__module__), packages):
            waiting += _class_parts(value) if isinstance(value, type) else _function_parts(value)


def _is_near(module: str, packages: set[str]) -> bool:
    """Whether it is the user's own, or in one of these packages."""
    return module.partition(".")[0] in packages or is_users_module(module)


def _annotations(owner: type | FunctionType) -> list[Any]:
    """Returns the annotations, with only the quoted words of those that are left as text."""
    try:
        annotations = list(inspect.get_annotations(owner).values())
    except NameError:  # from Python 3.14 on, they are evaluated only now
        return []
    return [re.findall(r"'([^']*)'", hint) if isinstance(hint, str) else hint for hint in annotations]


def _class_parts(kind: type) -> list[Any]:
    members = [getattr(x, "__func__", x) for x in vars(kind).values() if not isinstance(x, str)]
    return [*kind.__bases__, *members, *_annotations(kind)]


def _function_parts(function: FunctionType) -> list[Any]:
    parts = [function.__defaults__, *(function.__kwdefaults__ or {}).values(), *_annotations(function)]
    for code in nested_code(function.__code__):
        named = [function.__globals__.get(name) for name in code.co_names]
        parts += [x for x in named if not isinstance(x, str)]
        if function.__name__ != "<lambda>":  # a lambda's constants are the arguments that it passes
            parts += code.co_consts
    return parts
