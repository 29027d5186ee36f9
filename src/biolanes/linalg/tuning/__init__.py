"""The measurements from which each call's method and tile are chosen."""
