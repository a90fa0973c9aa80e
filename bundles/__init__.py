"""The MONAI bundles that ship with synthct."""
