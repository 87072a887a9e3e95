"""Scoring saliency maps against masks, without TensorFlow."""
