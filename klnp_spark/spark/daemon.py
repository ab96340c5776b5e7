"""The process that local mode's Python workers are forked from. It does their imports, once."""

import gc

import pyspark.worker  # noqa: F401
from numba.core.registry import cpu_target
from pyspark.daemon import manager

import klnp_spark.spark.pipeline  # noqa: F401

if __name__ == "__main__":
    cpu_target.target_context.refresh()  # what numba loads before its first kernel
    gc.freeze()
    manager()
