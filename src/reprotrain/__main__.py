from reprotrain.cli.main import main

main()
