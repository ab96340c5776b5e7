"""The bytes that each stage shuffles and stores, from Spark's event log.

python benchmarks/traffic.py EVENT_LOG

Get the log with --set spark.eventLog.enabled=true --set spark.eventLog.compress=false
--set spark.eventLog.rolling.enabled=false --set spark.eventLog.dir=FOLDER.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path


def main(log: Path) -> None:
    stage_name: dict[int, str] = {}
    totals: dict[str, Counter] = defaultdict(Counter)
    with log.open() as lines:
        for event in map(json.loads, lines):
            if event["Event"] == "SparkListenerJobStart":
                name = event["Properties"].get("spark.job.description", "").removeprefix("klnp ")
                name = "rounds" if "round" in name else name.partition(":")[0]
                stage_name |= dict.fromkeys(event["Stage IDs"], name)
                totals[name]["jobs"] += 1
            elif event["Event"] == "SparkListenerTaskEnd" and (task := event.get("Task Metrics")):
                total = totals[stage_name[event["Stage ID"]]]
                total["task seconds"] += task["Executor Run Time"] / 1e3
                total["MB shuffled"] += task["Shuffle Write Metrics"]["Shuffle Bytes Written"] / 1e6
                total["MB written"] += task["Output Metrics"]["Bytes Written"] / 1e6
    for name, total in totals.items():
        print(f"{name}: " + ", ".join(f"{value:,.0f} {what}" for what, value in total.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
