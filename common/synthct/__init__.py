"""Synthetic CT for radiotherapy."""

__version__ = "0.1.0"
