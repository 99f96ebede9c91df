"""Playing, filming and checking policies and environments."""
