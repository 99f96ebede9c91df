"""Making the teacher that the settings name."""

from collections.abc import Callable
from pathlib import Path

from tutelage.collect.factory import EnvFactory
from tutelage.core.briefing import Planning
from tutelage.core.errors import UsageError, needing, suggestion
from tutelage.core.roles import Spaces
from tutelage.guides.guide import StoredPolicy
from tutelage.guides.teacher.choice import TeacherSettings
from tutelage.guides.teacher.planner import Planner
from tutelage.guides.teacher.teachers import POLICY_COPY, FunctionTeacher, PolicyTeacher, Teacher
from tutelage.guides.teacher.user_briefing import BatchedBriefing
from tutelage.util.spelling import option


def make_teacher(
    settings: TeacherSettings,
    spaces: Spaces,
    factory: EnvFactory,
    open_policy: Callable[[Path | str], StoredPolicy],
    all_teachers: list[Teacher],
    resumed: Path | None = None,
) -> Teacher:
    """Returns the teacher. `all_teachers` will hold all of the run's; `resumed` is its folder if the run resumes."""
    teacher = settings.teacher
    assert teacher is not None
    if teacher.name == "llm":
        with needing("llm", option("teacher", "llm")):
            from tutelage.guides.teacher.llm.planner import LLMPlanner

        return LLMPlanner(_planning(settings, spaces, factory), spaces.action, settings, bool(resumed), all_teachers)
    if teacher.name == "planner":
        planning = _planning(settings, spaces, factory)
        if not planning.table:
            planner = option("teacher", "planner")
            raise UsageError(f"{planner} needs a table of plans, and {settings.briefing} has none.")
        return Planner(planning, spaces.action)
    if resumed and (resumed / POLICY_COPY).exists():
        return PolicyTeacher(open_policy(resumed / POLICY_COPY), spaces)
    if teacher.target is None and Path(teacher.name).expanduser().exists():
        return PolicyTeacher(open_policy(teacher.name), spaces)
    if teacher.imports:
        return FunctionTeacher(teacher, spaces)
    raise UsageError(
        f"There is no teacher {teacher}.{suggestion(teacher.name, ('planner', 'llm'))} "
        "Give a run, a policy file, module:function, planner or llm."
    )


def _planning(settings: TeacherSettings, spaces: Spaces, factory: EnvFactory) -> Planning:
    if settings.briefing:
        return BatchedBriefing(settings.briefing, spaces)
    if factory.world and factory.world.has("planning"):
        return factory.world.planning()
    raise UsageError(
        f"{option('teacher', str(settings.teacher))} needs to be told the task. A world with `planning`, "
        f"such as a door world, tells it if nothing wraps it; for {factory.env_config.env}, write a tutelage.Briefing "
        f"and name it with {option('briefing', 'module:name')}."
    )
