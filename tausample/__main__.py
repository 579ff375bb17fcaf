from tausample.cli.main import main

main()
