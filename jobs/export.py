"""`klnp export` for spark-submit. It takes the same arguments."""

import sys

from klnp_spark.cli import main

main(["export", *sys.argv[1:]])
