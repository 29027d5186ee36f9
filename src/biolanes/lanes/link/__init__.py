"""Keeps compiled code on disk, and maps it into a process without the compiler."""
