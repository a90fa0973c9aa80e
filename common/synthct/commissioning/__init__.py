"""Judging a model, or another tool, on patients who have a true CT."""
