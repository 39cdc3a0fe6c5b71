"""Linear probes: runs that fit only a model's last layer, on its backbone's cached features."""
