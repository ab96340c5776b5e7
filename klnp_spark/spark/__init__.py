"""The Spark job: one module a stage. This code moves blocks and calls `core` on them."""

import warnings

# Any session gives this warning. Our one pandas UDF has plain columns, and is tested on pandas 3.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
