"""How the private session that moves blocks is set up."""

from klnp_spark.store.messages import PART_BYTES

SQL = {
    # Adaptive execution would merge partitions, and a partition is a block.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.unionOutputPartitioning": "true",
    # A retried step may batch its messages differently, and either attempt's are as good.
    "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
    "spark.sql.files.maxRecordsPerFile": "0",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.caseSensitive": "true",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2 * PART_BYTES),
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.classic.shuffleDependency.fileCleanup.enabled": "true",
    "spark.sql.artifact.isolation.enabled": "false",
    # Parquet pages carry checksums, so Hadoop's .crc files beside local ones would add nothing.
    "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "fs.file.impl.disable.cache": "true",
    "parquet.page.verify-checksum.enabled": "true",
}
WHOLE_FILES = dict.fromkeys(
    ["spark.sql.files.maxPartitionBytes", "spark.sql.files.openCostInBytes"], str(2**40)
)
PARQUET = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.block.size": str(PART_BYTES),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
    "parquet.column.statistics.enabled#data": "false",
}
