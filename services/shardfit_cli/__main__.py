from shardfit_cli._main import main

main()
