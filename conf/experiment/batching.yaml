# @package _global_
# Measures the gain from larger batches, and the cost of padding them to a few fixed shapes.
hydra:
  sweeper:
    params:
      padding: longest,bucket
      batch_size: 1,2,4,8,16
