"""Cloth, rope and water: the tasks of SoftGym (Lin et al., 2020), on a solver of our own."""
