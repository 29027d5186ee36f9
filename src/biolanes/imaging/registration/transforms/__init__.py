"""Transforms that were saved, by biolanes or by another tool, and their use on images and points."""
