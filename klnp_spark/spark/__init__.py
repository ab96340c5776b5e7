"""The Spark job: one module a stage. This code moves blocks and calls `core` on them."""
