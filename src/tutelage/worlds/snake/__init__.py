"""A snake arena after slither.io, scaled down to a laptop."""
