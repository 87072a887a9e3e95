"""The `keras-sod` command: flags and printing only."""
