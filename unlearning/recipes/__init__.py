"""From the settings that a user states to a federation's complete recipe."""
