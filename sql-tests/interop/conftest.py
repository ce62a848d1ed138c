import os

import pytest

pytest.register_assert_rewrite("harness", "file_checks", "one_layer", "spark_tables", "twins")

from harness import Icefold, Warehouse  # noqa: E402
from python.environment import Environment, find_wheel  # noqa: E402
from spark_engine import Spark  # noqa: E402
from spark_support import start_spark  # noqa: E402

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return Warehouse(tmp_path_factory.mktemp("warehouse"))


@pytest.fixture(scope="session")
def icefold(warehouse):
    return Icefold(warehouse.path)


@pytest.fixture(scope="session")
def spark(warehouse, tmp_path_factory):
    # On tables this small, optimizing compilers and generated code cost more than they save.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        session = start_spark(warehouse.path)
        engine = Spark(session, tmp_path_factory.mktemp("classes"))
    session.conf.set("spark.sql.codegen.wholeStage", "false")
    session.conf.set("spark.sql.adaptive.enabled", "false")
    yield engine
    session.stop()


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """A Python with the wheel installed."""
    wheel = find_wheel(tmp_path_factory.mktemp("wheel"))
    return Environment(tmp_path_factory.mktemp("environment"), wheel)
