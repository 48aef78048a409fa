"""The public Python names. Their modules import a heavy library only when they are called."""
