"""``python -m synthct``."""

import sys

from synthct.cli import main

if __name__ == "__main__":
    sys.exit(main())
