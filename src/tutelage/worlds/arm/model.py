"""The MuJoCo model: an arm of capsules, a table, an object and a box. A geom's name says which paint it takes."""

import functools
from typing import NamedTuple

import mujoco

from tutelage.worlds.arm.kinematics import BASE, ELBOW, FLANGE, FOREARM, HAND, SHOULDER, UPPER_ARM, WRIST

TIME_STEP = 0.01
SHAPES = ("cube", "cylinder", "ball")
BOX_HEIGHT, WALL, WIDEST_GRIP = 0.05, 0.01, 0.04
GRIPPER, HUMAN = 1, 2
"""The groups of geoms of which a look shows one. The human hand touches nothing."""

# Each link: its place and turn in its parent, its joint's range, torque and stiffness, its mass and its shape.
_LINKS = [
    (f"0 0 {SHOULDER}", 0, "-2.8973 2.8973", 87, 2400, 4.9, "0 0 -0.2 0 0 0"),
    ("0 0 0", -90, "-1.7628 1.7628", 87, 2400, 0.7, "0 0 0 0 -0.2 0"),
    (f"0 {-UPPER_ARM} 0", 90, "-2.8973 2.8973", 87, 2000, 3.2, f"0 0 -0.12 {ELBOW} 0 0"),
    (f"{ELBOW} 0 0", 90, "-3.0718 -0.0698", 87, 2000, 3.6, f"0 0 0 {-ELBOW} 0.11 0"),
    (f"{-ELBOW} {FOREARM} 0", -90, "-2.8973 2.8973", 12, 240, 1.2, "0 0 -0.27 0 0 0"),
    ("0 0 0", 90, "-0.0175 3.7525", 12, 240, 1.7, f"0 0 0 {WRIST} 0 0"),
    (f"{WRIST} 0 0", 90, "-2.8973 2.8973", 12, 240, 0.7, "0 0 0 0 0 0.07"),
]


class Props(NamedTuple):
    """The object and the box of an episode."""

    shape: str
    radius: float
    """Half of the object's width and height."""
    box_radius: float
    has_lid: bool


@functools.cache
def model_of(props: Props) -> mujoco.MjModel:
    return mujoco.MjModel.from_xml_string(f"""
<mujoco>
  <compiler angle="radian"/>
  <size memory="400K"/>
  <option timestep="{TIME_STEP}" cone="elliptic" impratio="10" tolerance="1e-6"/>
  <default>
    <joint armature="0.1"/>
    <geom contype="0" conaffinity="0" friction="0.6 0.01 0.004" solimp="0.95 0.99 0.001"/>
  </default>
  <worldbody>
    <geom name="table" type="plane" size="0.75 0.7 0.1" conaffinity="3"/>
    <body name="box" mocap="true">{_box(props)}</body>
    <body pos="{" ".join(map(str, BASE))}" quat="1 0 0 -1">
      <geom name="joint base" type="cylinder" size="0.08 0.06" pos="0 0 0.06"/>
      {_arm()}
    </body>
    <body name="object"><freejoint/>{_object(props)}</body>
  </worldbody>
  <equality><joint joint1="left" joint2="right"/></equality>
  <actuator>
    {"".join(_servo(f"{number}", link[3], link[4]) for number, link in enumerate(_LINKS))}
    {_servo("left", 12, 1000)}{_servo("right", 12, 1000)}
  </actuator>
</mujoco>""")


def _servo(joint: str, force: float, stiffness: float) -> str:
    return f'<position joint="{joint}" kp="{stiffness}" forcerange="{-force} {force}"/>'


def _arm() -> str:
    xml = _hand()
    for number, (place, turn, limits, _, stiffness, mass, ends) in reversed(list(enumerate(_LINKS))):
        paint = "joint" if number in (1, 5) else "arm"
        xml = f"""
<body pos="{place}" euler="{turn * mujoco.mjPI / 180} 0 0" gravcomp="1">
  <joint name="{number}" range="{limits}" damping="{stiffness / 40}"/>
  <geom name="{paint} {number}" type="capsule" fromto="{ends}" size="{0.058 - 0.004 * number}" mass="{mass}"/>{xml}
</body>"""
    return xml


def _hand() -> str:
    def finger(name: str, side: int, digits: tuple[float, ...]) -> str:
        human = "".join(
            f'<geom name="skin {name} {x}" type="capsule" fromto="{x} {side * 0.016} -0.06 {x} {side * 0.008} 0.006" '
            f'size="0.008" group="{HUMAN}" mass="0"/>'
            for x in digits
        )
        return f"""
<body pos="0 0 {HAND}" gravcomp="1">
  <joint name="{name}" type="slide" axis="0 {side} 0" range="0 {WIDEST_GRIP}" damping="60" armature="1"/>
  <geom name="finger {name}" type="box" size="0.016 0.007 0.037" pos="0 {side * 0.007} -0.024" mass="0.03"
        group="{GRIPPER}" contype="1" condim="4" friction="1 0.01 0.004"/>{human}
</body>"""

    return f"""
<body name="hand" pos="0 0 {FLANGE}" euler="0 0 {-mujoco.mjPI / 4}" gravcomp="1">
  <site name="tip" pos="0 0 {HAND}"/>
  <geom name="palm" type="box" size="0.022 0.06 0.022" pos="0 0 0.02" mass="0.7" group="{GRIPPER}" contype="1"/>
  <geom name="skin" type="ellipsoid" size="0.032 0.055 0.04" pos="0 0 0.018" mass="0" group="{HUMAN}"/>
  {finger("left", 1, (0.0,))}{finger("right", -1, (-0.017, 0.0, 0.017))}
</body>"""


def _object(props: Props) -> str:
    kind, sides = {"cube": ("box", 3), "cylinder": ("cylinder", 2), "ball": ("sphere", 1)}[props.shape]
    size = " ".join([str(props.radius)] * sides)
    dims = 3 if props.shape == "cube" else 6  # the others need rolling friction
    return f'<geom name="object" type="{kind}" size="{size}" mass="0.08" contype="2" conaffinity="1" condim="{dims}"/>'


def _box(props: Props) -> str:
    half, height = props.box_radius, BOX_HEIGHT / 2
    middle = half - WALL / 2
    pieces = [(0.0, 0.0, half, half)]
    if not props.has_lid:
        pieces = [(side * middle, 0.0, WALL / 2, half) for side in (-1, 1)]
        pieces += [(0.0, side * middle, half, WALL / 2) for side in (-1, 1)]
    floor = f'<geom name="inside" type="box" size="{middle} {middle} 0.001"/>'
    return floor + "".join(
        f'<geom name="box {number}" type="box" pos="{x} {y} {height}" size="{width} {depth} {height}" conaffinity="3"/>'
        for number, (x, y, width, depth) in enumerate(pieces)
    )
