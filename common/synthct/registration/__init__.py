"""Bringing a CT onto a CBCT or an MR. ITK's slow load waits until a registration begins."""
