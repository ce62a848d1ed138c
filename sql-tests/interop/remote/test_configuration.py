"""Catalogs come from where PyIceberg finds them, and are reached only when they are used."""

import subprocess
import sys

import pytest

from remote.clients import variables
from remote.process import HOST
from samples import points

DATA = points(100)
COUNT = [{"n": len(DATA)}]


def write_yaml(folder, catalogs, default=None):
    lines = [f"default-catalog: {default}"] if default else []
    lines.append("catalog:")
    for name, properties in catalogs.items():
        lines += [f"  {name}:", *(f"    {key}: {value}" for key, value in properties.items())]
    (folder / ".pyiceberg.yaml").write_text("\n".join(lines) + "\n")


@pytest.fixture(scope="module")
def table(rest):
    return rest.create(DATA)


def test_what_pyiceberg_reaches_needs_no_new_configuration(rest, rest_conf, connect):
    name, icefold = rest.create(DATA, files=2), connect({})
    in_file = dict(rest_conf)
    icefold.environment |= variables(
        "my-lake", {"s3.secret-access-key": in_file.pop("s3.secret-access-key")}
    )
    write_yaml(icefold.home, {"my-lake": in_file}, default="my-lake")

    icefold.optimize(name, "ZORDER BY a, b")

    script = f"""from pyiceberg.catalog import load_catalog
print(len(load_catalog().load_table("{name}").scan().to_arrow()))"""
    seen = subprocess.check_output(
        [sys.executable, "-c", script], cwd=icefold.home, env=icefold.environment
    )
    assert int(seen) == len(DATA)
    rest.assert_rewritten(name, DATA)
    assert not (icefold.home / "warehouse").exists()


def test_flags_beat_variables_which_beat_the_file(table, rest_conf, front, connect, tmp_path):
    def sources(*names):
        return {f"header.x-{name}": names[0] for name in names}

    icefold = connect(sources("flag") | {"uri": front.url})
    icefold.environment |= variables("default", sources("variable", "flag"))
    icefold.environment["PYICEBERG_HOME"] = str(tmp_path)
    write_yaml(tmp_path, {"default": rest_conf | sources("file", "variable", "flag")})
    write_yaml(icefold.home, {"default": {"header.x-home": "home"}})

    assert icefold.sql(f"SELECT count(id) n FROM {table}") == COUNT
    sent = [front.log[-1].headers.get(f"x-{name}") for name in ("file", "variable", "flag", "home")]
    assert sent == ["file", "variable", "flag", None]


def test_several_catalogs_at_once(table, rest_conf, sql, sql_conf, connect):
    copy, icefold = sql.new_name(), connect({}, "--catalog", "prod")
    write_yaml(icefold.home, {"default": sql_conf, "prod": rest_conf})

    joined = icefold.sql(
        f"CREATE TABLE default.{copy} AS SELECT * FROM {table};"
        f"SELECT count(*) n FROM default.{copy} a JOIN prod.{table} b ON a.text = b.text"
    )

    assert joined == COUNT
    sql.assert_holds(copy, DATA)


def test_catalogs_are_lazy_and_spoil_no_other(table, rest_conf, front, closed, connect):
    icefold, nowhere = connect({}), f"{HOST}:{closed}"
    catalogs = {
        "default": rest_conf,
        "unused": {"uri": front.url},
        "down": {"uri": f"postgresql://{nowhere}/db"},
        "metastore": {"uri": f"thrift://{nowhere}"},
        "aws": {"type": "dynamodb", "dynamodb.endpoint": f"http://{nowhere}"},
        "vague": {"warehouse": "somewhere"},
    }
    write_yaml(icefold.home, catalogs)

    assert icefold.sql(f"SHOW TABLES IN db; SELECT count(id) n FROM {table}") == COUNT
    for catalog, reason in {"metastore": nowhere, "aws": "dynamodb", "vague": "uri"}.items():
        message = icefold.error_line(f"OPTIMIZE {catalog}.db.t")
        assert catalog in message
        assert reason in message.lower()
    assert front.log == []
