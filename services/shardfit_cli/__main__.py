from shardfit_cli.main import main

main()
