"""Turns events into findings. All the English about a watched program is here, in one module per kind or question.

A module registers its functions with the decorator of `wordings.py`, and needs no entry anywhere else.
"""
