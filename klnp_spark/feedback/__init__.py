"""Relevance feedback: which shots to label next, and the ranking that the labels give. No Spark."""
