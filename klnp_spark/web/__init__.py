"""`klnp serve`: the labelling page and its server."""
