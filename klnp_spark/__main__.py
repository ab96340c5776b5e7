from klnp_spark.cli import main

main()
