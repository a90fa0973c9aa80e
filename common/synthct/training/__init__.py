"""Training that both methods share: the split, the cache, the engines and the run folder."""
