"""Runs filters in a Spark of its own, which leaves an event log and Iceberg's scan reports.

Usage: spark_logs.py WAREHOUSE FOLDER TABLE CONDITION...
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, cast

from spark_support import start_spark


def main(warehouse: str, folder: str, table: str, *conditions: str) -> None:
    events = Path(folder, "events")
    events.mkdir()
    settings = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": events.as_uri()}
    spark = start_spark(Path(warehouse), more=settings)
    for condition in conditions:
        spark.sql(f"SELECT * FROM {table} WHERE {condition}").collect()
    spark.table(table).filter("a >= 90").groupBy("kind").count().collect()
    spark.range(3).collect()

    iceberg = cast(Any, spark._jvm).org.apache.iceberg
    own = iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, f"`default`.{table}")
    terms, today = iceberg.expressions.Expressions, datetime.now(UTC).date()
    days = [str(today + timedelta(days)) for days in (-10, 3)]
    between = terms.greaterThanOrEqual("day", days[0]), terms.lessThan("day", days[1])
    either = terms.equal("email", "user7@example.com"), terms.isNull("st.x")
    with Path(folder, "reports.json").open("w") as reports:
        for condition in getattr(terms, "and")(*between), getattr(terms, "or")(*either):
            reporter = iceberg.metrics.InMemoryMetricsReporter()
            own.newScan().filter(condition).metricsReporter(reporter).planFiles().close()
            print(iceberg.metrics.ScanReportParser.toJson(reporter.scanReport()), file=reports)
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
