"""Video decoding, rendering and encoding. Requires PyAV, from the `video` extra."""
