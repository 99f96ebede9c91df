"""An LLM teaches Gymnasium's Taxi.

    tutelage train ppo Taxi-v4 --teacher llm --briefing examples/taxi.py:briefing --llm.url URL --llm.model NAME

`briefing` has skills, so the LLM is asked about four situations. `bare` has only the actions' names: it takes less
writing, but more queries and a model that can find its way on a map.
"""

import functools

import tutelage

SOUTH, NORTH, EAST, WEST, PICK_UP, DROP_OFF = range(6)
STANDS = [(0, 0), (0, 4), (4, 0), (4, 3)]
ABOARD = len(STANDS)
WALLS = {(0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2)}  # to the east of these cells

TASK = "You drive a taxi. Drive to the passenger, pick them up, drive to their destination and drop them off."


def decode(observation):
    """Where the taxi is, the passenger (None when aboard) and the destination, each as (row, column)."""
    rest, destination = divmod(observation, 4)
    cell, passenger = divmod(rest, 5)
    return divmod(cell, 5), None if passenger == ABOARD else STANDS[passenger], STANDS[destination]


def describe(observation):
    taxi, passenger, destination = decode(observation)
    if passenger is None:
        return f"The passenger is aboard. You are {'at' if taxi == destination else 'not at'} the destination."
    return f"The taxi is empty. The passenger is waiting {'here' if taxi == passenger else 'somewhere else'}."


def drive(taxi, goal):
    """The middle row has no walls. None, once there, passes the turn to the plan's next skill."""
    if goal is None or taxi == goal:
        return None
    (row, column), (goal_row, goal_column) = taxi, goal
    if column == goal_column:
        return SOUTH if row < goal_row else NORTH
    if any((row, between) in WALLS for between in range(min(column, goal_column), max(column, goal_column))):
        return SOUTH if row < 2 else NORTH
    return EAST if column < goal_column else WEST


def drive_to(which, observation):
    places = decode(observation)
    return drive(places[0], places[which])


briefing = tutelage.Briefing(
    task=TASK,
    describe=describe,
    skills={
        "drive to the passenger": functools.partial(drive_to, 1),
        "pick up": lambda observation: PICK_UP,
        "drive to the destination": functools.partial(drive_to, 2),
        "drop off": lambda observation: DROP_OFF,
    },
)


def describe_places(observation):
    taxi, passenger, destination = decode(observation)
    if passenger is None:
        return f"You are at {taxi} with the passenger, whose destination is {destination}."
    return f"You are at {taxi}. The passenger waits at {passenger}."


bare = tutelage.Briefing(
    task=f"{TASK} Places are (row, column), from (0, 0) at the top left to (4, 4). Walls lie east of {sorted(WALLS)}.",
    describe=describe_places,
    actions=["south", "north", "east", "west", "pick up", "drop off"],
)
