"""Starts watching in a process. The only package that touches the native core and private APIs."""
