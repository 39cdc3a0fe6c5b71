"""How weights are optimised: update rules, learning-rate schedules, precision and loss scaling."""
