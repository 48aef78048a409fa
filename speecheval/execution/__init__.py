"""Run jobs from start to end: alone, as a suite, in a sweep, or split into shards."""
