"""One run: its settings, the loop, evaluation, its folder and checkpoints."""
