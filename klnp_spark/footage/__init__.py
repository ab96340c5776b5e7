"""An archive's footage, with no Spark: its files, and labels and lists of shots on them."""
