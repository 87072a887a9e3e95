"""Model export for other runtimes, with validation of each artifact against Keras."""
