"""Reads native libraries without loading them, and judges whether they can share a process, a torch and a GPU."""
