"""Footage and pictures: decoding, shots, keyframes and views. No Spark."""
