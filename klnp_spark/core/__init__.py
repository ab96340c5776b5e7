"""The maths, over NumPy arrays. Nothing here knows of Spark or of files."""
