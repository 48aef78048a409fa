"""The `bench` command: time one network alone, outside any evaluation."""
