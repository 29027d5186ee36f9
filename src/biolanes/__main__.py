"""Runs the command as `python -m biolanes`."""

from biolanes.cli import main

main()
