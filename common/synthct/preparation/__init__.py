"""From raw scans to training pairs: ``synthct prepare``."""
