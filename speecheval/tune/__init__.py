"""`tune`: the fastest setting whose errors stay within a margin."""
