"""What a task is given: its threads, and the size of its blocks."""

from types import SimpleNamespace

import pytest
from pyspark import SparkConf
from threadpoolctl import threadpool_info

from klnp_spark.progress import Progress
from klnp_spark.settings import Settings
from klnp_spark.spark.blocks import Blocks
from klnp_spark.spark.job import Job
from klnp_spark.spark.task import Note


def test_a_task_with_one_cpu_uses_one_thread(spark):
    def count_threads(batches):
        import pyarrow

        list(batches)
        for threads in [pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpool_info())]:
            yield Note("threads", threads)

    blocks = Blocks(spark, Progress())
    threads = blocks.run(blocks.source(blocks.spark.range(1, numPartitions=1), count_threads))
    assert len(threads["threads"]) > 1
    assert set(threads["threads"]) == {1}


@pytest.mark.parametrize(
    ("master", "properties", "megabytes"),
    [
        ("local[2]", {"driver.memory": "512m"}, 128),
        ("spark://master", {"executor.memory": "3g", "executor.cores": "4"}, 128),
        ("spark://master", {"executor.memory": "64g", "executor.cores": "4"}, 256),
        ("yarn", {"executor.memory": "2g", "executor.cores": "1"}, 64),
        ("k8s://api", {"executor.memoryOverhead": "2400", "executor.cores": "4"}, 100),
        ("yarn", {"executor.pyspark.memory": "1200m", "executor.cores": "2"}, 100),
    ],
)
def test_the_block_size_follows_the_executors_memory(spark, master, properties, megabytes):
    conf = SparkConf(False).setAll([(f"spark.{name}", text) for name, text in properties.items()])
    status = spark.sparkContext._jsc.sc().getExecutorMemoryStatus
    jvm = SimpleNamespace(conf=lambda: conf._jconf, getExecutorMemoryStatus=status)
    job = Job(lambda: spark, None, Settings(), Progress())
    job.blocks.context = SimpleNamespace(
        master=master,
        defaultParallelism=2,
        getConf=lambda: conf,
        _jsc=SimpleNamespace(sc=lambda: jvm),
    )
    assert job.block_bytes == megabytes * 2**20
