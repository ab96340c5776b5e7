"""Readers and writers of Parquet, CSV and TSV tables. Nothing here needs Spark."""
