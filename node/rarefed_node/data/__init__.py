"""From a hospital's table to the numbers that a study asks for."""
