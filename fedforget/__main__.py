from fedforget.cli import main

main()
