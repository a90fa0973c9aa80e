"""Scans on disk. Everything reads through ``scans.py``."""
