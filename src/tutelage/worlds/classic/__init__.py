"""Classic control tasks, with an adjustable time step."""
