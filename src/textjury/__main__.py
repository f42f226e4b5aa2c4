from textjury.cli import main

main()
