from fedforget.cli.main import main

main()
