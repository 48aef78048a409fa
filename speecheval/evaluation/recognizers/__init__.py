"""What each kind of model does at each stage of an evaluation."""
