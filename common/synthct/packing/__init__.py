"""A bundle as a zip that needs nothing of synthct's but itself."""
