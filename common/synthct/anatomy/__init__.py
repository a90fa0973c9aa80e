"""What a scan shows: its grey scale, the body, the field of view and the tissues. All of it works on arrays."""
