"""Dose and path length. Only ``engine.py`` and ``comparing.py`` need the extra ``dose``."""
