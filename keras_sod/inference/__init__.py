"""Inference on images and videos. Only Keras files and SavedModels import TensorFlow."""
