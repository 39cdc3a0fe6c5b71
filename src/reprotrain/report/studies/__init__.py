"""Whether one experiment is better than another: the test, a comparison, and a study of several."""
