"""Workers: starting them, their collectives, and the ways to combine what they learn."""
