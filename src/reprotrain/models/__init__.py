"""Models, as ordered lists of pure pieces.

`piece` is the contract, and `layers` has what pieces are made of. `families` defines the built-in
models, which `registry` names. `keras` adapts a user's own model, and `pretrained` reads weights
that others have published. `papers` has other authors' networks, written as a user would.
"""
