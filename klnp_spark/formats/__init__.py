"""Readers and writers of other tools' files. Nothing here needs Spark."""
