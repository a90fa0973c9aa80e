"""Scans on disk. Everything reads through ``read_scan`` and writes through ``write_scan``."""
