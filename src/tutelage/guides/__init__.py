"""What agents learn from besides the reward. Each guide is switched on by one of its settings."""

from tutelage.guides import hindsight


class GuideSettings(hindsight.HindsightSettings):
    """The settings of all guides."""


GUIDES = {"her": hindsight.Hindsight}
"""By the setting that switches each on."""
