"""`klnp evaluate` for spark-submit. It takes the same arguments."""

import sys

from klnp_spark.cli import main

main(["evaluate", *sys.argv[1:]])
