"""From the settings to a teacher."""

from collections.abc import Callable
from pathlib import Path

from tutelage.collect.factory import EnvFactory
from tutelage.core.briefing import Planning
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.roles import Spaces
from tutelage.guides.guide import StoredPolicy
from tutelage.guides.teacher.choice import TeacherChoice
from tutelage.guides.teacher.planner import Planner
from tutelage.guides.teacher.teachers import POLICY_COPY, FunctionTeacher, PolicyTeacher, Teacher


def make_teacher(
    settings: TeacherChoice,
    spaces: Spaces,
    factory: EnvFactory,
    open_policy: Callable[[Path | str], StoredPolicy],
    colleagues: list[Teacher],
    resumed: Path | None = None,
) -> Teacher:
    """`colleagues` will hold all of the run's teachers. `resumed` is the teacher's folder, if the run has begun."""
    teacher = settings.teacher
    assert teacher is not None
    if teacher.name == "llm":
        from tutelage.guides.teacher.llm.planner import LLMPlanner

        return LLMPlanner(_planning(settings, spaces, factory), spaces.action, settings, bool(resumed), colleagues)
    if teacher.name == "planner":
        planning = _planning(settings, spaces, factory)
        if not planning.table:
            raise UsageError(f"--teacher planner needs a table of plans, and {settings.briefing} has none.")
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


def _planning(settings: TeacherChoice, spaces: Spaces, factory: EnvFactory) -> Planning:
    if settings.briefing:
        from tutelage.guides.teacher.user_briefing import Briefed

        return Briefed(settings.briefing, spaces)
    if factory.world and factory.world.has("planning"):
        return factory.world.planning()
    raise UsageError(
        f"--teacher {settings.teacher} needs to be told the task. A world with `planning`, such as a door world, "
        f"tells it if nothing wraps it; for {factory.env_config.env}, write a tutelage.Briefing "
        "and name it with --briefing module:name."
    )
