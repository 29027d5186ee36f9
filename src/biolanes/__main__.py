from biolanes.cli import main

main()
