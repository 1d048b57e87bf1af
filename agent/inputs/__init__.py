"""Find, check and load each kind of input that a pipeline can ask for."""
