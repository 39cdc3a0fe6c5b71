"""Other authors' networks, written as a user would write them: plain functions that recipes name.

No other module imports these. configs/recipes/papers.yml has their recipes.
"""
