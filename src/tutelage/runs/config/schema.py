"""The one resolver of settings: from layers of values to the validated settings of a learner."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tutelage.agents import load_agent, settings_class
from tutelage.core.errors import UsageError
from tutelage.core.settings import AgentSettings, Settings, listed, validated
from tutelage.guides import GUIDES, built_in_guide, guide_settings, own_guides
from tutelage.runs.config.layers import Layer
from tutelage.runs.config.run_settings import RUN_FIELDS, RoleSettings, RunSettings
from tutelage.util.code import Code

if TYPE_CHECKING:
    from tutelage.guides.guide import Guide


@dataclass(frozen=True)
class Schema:
    """The classes that define one learner's settings, besides `RunSettings`."""

    agent: type[AgentSettings]
    guides: Mapping[str, type[Settings]]
    """The user's own guides by their classes' names, and then the built-in ones by their switches."""

    @classmethod
    def of(cls, agent: Code, guide: Any = ()) -> "Schema":
        """Returns the schema of an agent with the user's own guides, which `guide` names."""
        agent_model = settings_class(load_agent(agent))
        classes = own_guides(tuple(map(Code.given, listed(guide))))
        own = {name: guide_settings(guide_class) for name, guide_class in classes.items()}
        owners = dict.fromkeys(RUN_FIELDS, "every run")
        for owner, model in {agent.name: agent_model, **own}.items():
            if clashes := model.model_fields.keys() & owners.keys():
                name = min(clashes)
                raise UsageError(f"{owner} defines {name}, which is a setting of {owners[name]}. Give it another name.")
            owners |= dict.fromkeys(model.model_fields, owner)
        return cls(agent_model, own | {switch: entry.settings for switch, entry in GUIDES.items()})

    @property
    def models(self) -> tuple[type[Settings], ...]:
        return self.agent, *self.guides.values()


@dataclass(frozen=True)
class LearnerConfig:
    """An agent that learns, with all of its settings."""

    agent: Code
    settings: AgentSettings
    run: RunSettings
    """The run's settings, with any of this learner's own."""
    guide_settings: Mapping[str, Settings]
    """The settings of each of `Schema.guides`, and so also of the built-in guides that are off."""

    @classmethod
    def resolve(cls, agent: Code, given: Layer, *defaults: Layer) -> "LearnerConfig":
        """Stacks the classes' own defaults, each layer of `defaults`, what `given` implies, and `given`."""
        values = {name: value for layer in defaults for name, value in layer.items()}
        schema = Schema.of(agent, (values | given).get("guide"))
        values |= schema.agent.implied(given) | given
        settings = validated(schema.agent, values)
        guides = {name: validated(model, values) for name, model in schema.guides.items()}
        return cls(agent, settings, validated(RunSettings, values), guides)

    @property
    def switches(self) -> list[str]:
        """The switches of the built-in guides that are on."""
        return [switch for switch in GUIDES if getattr(self.guide_settings[switch], switch)]

    def guide_classes(self) -> "dict[str, type[Guide]]":
        """Returns the guides that are on, in the order in which they run."""
        return own_guides(self.run.guide) | {switch: built_in_guide(switch) for switch in self.switches}

    def values(self) -> Iterator[Any]:
        """Yields the agent, and the value of every setting."""
        yield self.agent
        for settings in (self.settings, *self.guide_settings.values(), self.run):
            yield from dict(settings).values()

    def stored(self) -> dict[str, Any]:
        """Returns the agent and the settings that a role may have of its own, as config.toml holds them."""
        stored = {"agent": self.agent.name}
        for settings in (self.settings, *self.guide_settings.values()):
            stored |= settings.model_dump(mode="json")
        return stored | self.run.model_dump(mode="json", include=set(RoleSettings.model_fields))
