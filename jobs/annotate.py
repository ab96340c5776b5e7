"""`klnp annotate` for spark-submit. It takes the same arguments."""

import sys

from klnp_spark.cli import main

main(["annotate", *sys.argv[1:]])
