"""Each kind of model: its networks, its search and its recognizer."""
