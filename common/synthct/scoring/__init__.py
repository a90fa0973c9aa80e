"""Synthetic CTs against true ones, as the SynthRAD challenges score them."""
