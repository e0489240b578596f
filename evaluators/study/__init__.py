"""A study: its specification, its plan, its dry run and its run."""
