"""Error analysis beyond the error rate: keywords, subsets, punctuation, numbers and times."""
