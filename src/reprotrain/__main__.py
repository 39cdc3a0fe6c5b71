"""`python -m reprotrain`, which is the same as the `reprotrain` command."""

from reprotrain.cli.main import main

main()
