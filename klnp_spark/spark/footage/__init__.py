"""From videos and images to the feature table that the rest of the job starts from."""
