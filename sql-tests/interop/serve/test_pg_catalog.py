"""`pg_catalog`: psql, SQLAlchemy, pandas, JDBC and DBeaver's queries list tables and columns."""

from decimal import Decimal

import pandas as pd
import psycopg
import pyarrow as pa
import pytest
import sqlalchemy as sa
from psycopg.rows import dict_row

from harness import Warehouse, local
from remote.process import HOST
from serve.clients import connect, java, psql
from serve.server import Server

#: Each Iceberg type, with its name in PostgreSQL's SQL and in `pg_type`.
TYPES = {
    "BOOLEAN": ("boolean", "bool"),
    "INT": ("integer", "int4"),
    "BIGINT": ("bigint", "int8"),
    "FLOAT": ("real", "float4"),
    "DOUBLE": ("double precision", "float8"),
    "DECIMAL(38, 10)": ("numeric(38,10)", "numeric"),
    "DATE": ("date", "date"),
    "TIME": ("time without time zone", "time"),
    "TIMESTAMP_NTZ": ("timestamp without time zone", "timestamp"),
    "TIMESTAMP": ("timestamp with time zone", "timestamptz"),
    "STRING": ("text", "text"),
    "BINARY": ("bytea", "bytea"),
    "FIXED(2)": ("bytea", "bytea"),
    "UUID": ("bytea", "bytea"),
    "STRUCT<x: INT>": ("json", "json"),
    "ARRAY<INT>": ("json", "json"),
    "MAP<STRING, INT>": ("json", "json"),
}
TABLES = f"""
CREATE NAMESPACE sales; CREATE NAMESPACE broken; CREATE NAMESPACE scratch;
CREATE TABLE db.orders (id BIGINT NOT NULL COMMENT 'The key',
  price DECIMAL(9, 2) COMMENT 'It''s net', note STRING) COMMENT 'All orders';
INSERT INTO db.orders VALUES (1, 1.50, 'a'), (2, 20.25, 'b');
CREATE TABLE db.typed ({", ".join(f"c{n} {kind}" for n, kind in enumerate(TYPES))});
CREATE TABLE sales.orders (region STRING);
CREATE TABLE sales.pg_users AS SELECT 1 AS user_id, 2 AS version, 'pg_class' AS current_job;
CREATE TABLE broken.lost (id INT);
CREATE TABLE broken.whole (id INT)
"""
ODD_TABLE, ODD_COLUMN = "Odd name's", 'a "b".c é'
SCHEMAS = ["Mixed", "broken", "db", "default", "sales", "scratch"]
VIEW = "CREATE TEMPORARY VIEW db.mine AS SELECT note FROM db.orders"


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return Warehouse(tmp_path_factory.mktemp("pg_catalog"))


@pytest.fixture(scope="module")
def server(warehouse):
    catalog = warehouse.catalog
    catalog.create_namespace("Mixed")
    catalog.create_table(("Mixed", ODD_TABLE), pa.schema({"Id": "int32", ODD_COLUMN: "string"}))
    catalog.create_table("Mixed.Events", pa.schema({"upper": "int32"}))
    catalog.create_table("Mixed.events", pa.schema({"lower": "int32"}))
    with Server(warehouse.path) as server:
        server.sql(TABLES)
        local(warehouse.table("broken.lost").metadata_location).unlink()
        yield server


@pytest.fixture(scope="module")
def connection(server):
    with connect(server) as connection:
        yield connection


@pytest.fixture
def notices(connection):
    """A query that loads every table gets one about `broken.lost`."""
    heard = []

    def hear(notice):
        heard.append(notice.message_primary)

    connection.add_notice_handler(hear)
    yield heard
    connection.remove_notice_handler(hear)


def in_db(*rows):
    return [f"db|{row}" for row in rows]


PSQL = {
    r"\dt": in_db("orders|table|icefold", "typed|table|icefold"),
    r"\dt sales.*": ["sales|orders|table|icefold", "sales|pg_users|table|icefold"],
    r"\dt *.ord*": ["db|orders|table|icefold", "sales|orders|table|icefold"],
    r"\dt broken.*": ["broken|lost|table|icefold", "broken|whole|table|icefold"],
    r'\dt "Mixed".*': [f"Mixed|{name}|table|icefold" for name in ("Events", ODD_TABLE, "events")],
    r"\dt+": in_db(
        "orders|table|icefold|permanent|iceberg||All orders",
        "typed|table|icefold|permanent|iceberg||",
    ),
    r"\d": in_db("mine|view|icefold", "orders|table|icefold", "typed|table|icefold"),
    r"\dv": in_db("mine|view|icefold"),
    r"\d orders": ["id|bigint||not null|", "price|numeric(9,2)|||", "note|text|||"],
    r"\d+ orders": [
        "id|bigint||not null||plain|||The key",
        "price|numeric(9,2)||||plain|||It's net",
        "note|text||||plain|||",
    ],
    r"\d sales.orders": ["region|text|||"],
    r"\d typed": [f"c{n}|{name}|||" for n, (name, _) in enumerate(TYPES.values())],
    rf'\d "Mixed"."{ODD_TABLE}"': ["Id|integer|||", f"{ODD_COLUMN}|text|||"],
    r'\d "Mixed"."Events"': ["upper|integer|||"],
    r"\d mine": ["note|text|||"],
    r"\d+ mine": ["note|text||||plain|"],
    r"\dn": [f"{name}|icefold" for name in SCHEMAS if name != "default"],
    r"\dn+": [f"{name}|icefold||" for name in SCHEMAS if name != "default"],
    r"\df": [],
    r"\di": [],
    r"\dT": [],
}


@pytest.mark.parametrize("command", PSQL)
def test_psql_describes(command, server):
    done = psql(server, "-qt", "-c", "USE db", "-c", VIEW, "-c", command)
    assert (done.stdout.splitlines(), done.stderr) == (PSQL[command], "")


def test_psql_lists_the_database_that_it_connected_to(server):
    (line,) = psql(server, "-t", "-c", r"\l").stdout.splitlines()
    assert line.startswith("any|icefold|UTF8|")


def test_psql_finds_no_view_of_another_session(server):
    with connect(server) as other:
        other.execute(VIEW)
        done = psql(server, "-c", r"\d db.mine")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Did not find any relation" in done.stderr


def test_a_table_without_its_metadata_hides_no_other(server):
    done = psql(server, "-t", "-c", r"\d broken.*")
    assert (done.returncode, done.stdout) == (0, "id|integer|||\n")
    assert "the columns of broken.lost are left out" in done.stderr


@pytest.fixture(scope="module", params=["psycopg2", "psycopg"])
def engine(request, server):
    driver, settings = f"postgresql+{request.param}", {"gssencmode": "disable"}
    url = sa.URL.create(driver, "me", server.token, HOST, server.pg_port, "any", settings)
    engine = sa.create_engine(url)
    yield engine
    engine.dispose()


def test_sqlalchemy_lists_schemas_and_tables(engine):
    inspector = sa.inspect(engine)
    assert inspector.get_schema_names() == SCHEMAS
    assert inspector.default_schema_name == "default"
    assert inspector.get_table_names() == []
    assert sorted(inspector.get_table_names("db")) == ["orders", "typed"]
    assert sorted(inspector.get_table_names("Mixed")) == ["Events", ODD_TABLE, "events"]
    assert inspector.has_table("orders", "sales")
    assert not inspector.has_table("typed", "sales")
    assert not inspector.has_table("orders")
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("missing", "db")


def test_sqlalchemy_describes_a_table(engine):
    inspector = sa.inspect(engine)
    columns = inspector.get_columns("orders", "db")
    assert [(c["name"], str(c["type"]), c["nullable"], c["comment"]) for c in columns] == [
        ("id", "BIGINT", False, "The key"),
        ("price", "NUMERIC(9, 2)", True, "It's net"),
        ("note", "TEXT", True, None),
    ]
    assert inspector.get_table_comment("orders", "db") == {"text": "All orders"}
    assert inspector.get_pk_constraint("orders", "db")["constrained_columns"] == []
    assert inspector.get_foreign_keys("orders", "db") == []
    assert inspector.get_indexes("orders", "db") == []


def test_sqlalchemy_reflects_a_schema_with_the_sessions_view(engine):
    metadata = sa.MetaData()
    with engine.connect() as session:
        session.exec_driver_sql(VIEW)
        assert sa.inspect(session).get_view_names("db") == ["mine"]
        metadata.reflect(session, schema="db", views=True)
        session.invalidate()
    assert sorted(metadata.tables) == ["db.mine", "db.orders", "db.typed"]
    assert metadata.tables["db.mine"].columns.keys() == ["note"]
    spelled = [column.type.compile(engine.dialect) for column in metadata.tables["db.typed"].c]
    assert [name.lower().replace(", ", ",") for name in spelled] == [n for n, _ in TYPES.values()]


def test_sqlalchemy_queries_the_tables_that_it_reflected(engine):
    orders = sa.Table("orders", sa.MetaData(), schema="db", autoload_with=engine)
    odd = sa.Table(ODD_TABLE, sa.MetaData(), schema="Mixed", autoload_with=engine)
    assert odd.columns.keys() == ["Id", ODD_COLUMN]
    with engine.connect() as session:
        dear = sa.select(orders).where(orders.c.price > Decimal("1.50"))
        assert session.execute(dear).all() == [(2, Decimal("20.25"), "b")]
        assert session.execute(sa.select(odd)).all() == []


def test_pandas_reads_queries_and_tables(engine):
    first, second = {"id": 1, "price": 1.5, "note": "a"}, {"id": 2, "price": 20.25, "note": "b"}

    def read(sql, **settings):
        return pd.read_sql(sql, engine, **settings).to_dict("records")

    assert read("SELECT * FROM db.orders ORDER BY id") == [first, second]
    assert read("SELECT * FROM db.orders WHERE id = %(id)s", params={"id": 2}) == [second]
    assert read(sa.text("SELECT * FROM db.orders WHERE note = :n"), params={"n": "a"}) == [first]
    whole = pd.read_sql_table("orders", engine, schema="db")
    assert whole.sort_values("id").to_dict("records") == [first, second]


@pytest.fixture(scope="module")
def jdbc(server):
    """The answers that JdbcMetadata.java got. They share a JVM, which is slow to start."""
    return java(server, "JdbcMetadata.java")


JDBC = {
    "catalogs": ["icefold"],
    "schemas": sorted([*SCHEMAS, "pg_catalog"]),
    "keywords": ["true"],
    "isolation": ["2"],
    "tables": [
        "Mixed|Events|TABLE|null",
        f"Mixed|{ODD_TABLE}|TABLE|null",
        "Mixed|events|TABLE|null",
        "broken|lost|TABLE|null",
        "broken|whole|TABLE|null",
        "db|orders|TABLE|All orders",
        "db|typed|TABLE|null",
        "sales|orders|TABLE|null",
        "sales|pg_users|TABLE|null",
        "db|mine|VIEW|null",
    ],
    "views": ["db|mine|VIEW|null"],
    "pattern": ["sales|pg_users|TABLE|null"],
    "columns": [
        "1|id|int8|19|0|NO|The key",
        "2|price|numeric|9|2|YES|It's net",
        "3|note|text|2147483647|0|YES|null",
    ],
    "typed": [name for _, name in TYPES.values()],
    "result": [name for _, name in TYPES.values()],
    "odd": [f"Mixed|{ODD_TABLE}|Id", f"Mixed|{ODD_TABLE}|{ODD_COLUMN}"],
    "ids": ["broken|whole|id", "db|orders|id"],
    "schema": ["sales", "Mixed", "db"],
}


@pytest.mark.parametrize("question", JDBC)
def test_jdbc_gets_its_metadata(question, jdbc):
    assert jdbc[question] == JDBC[question]


def test_jdbc_finds_none_of_what_iceberg_lacks(jdbc):
    lacking = ["primary keys", "imported keys", "exported keys", "indexes", "row identifier"]
    lacking += ["functions", "procedures", "user types"]
    assert {name: jdbc[name] for name in lacking} == {name: ["0 rows"] for name in lacking}


def test_jdbc_knows_every_type_that_a_column_has(jdbc):
    codes = dict(line.split("|") for line in jdbc["types"])
    assert {name for _, name in TYPES.values()} <= codes.keys()
    assert (codes["int8"], codes["numeric"], codes["text"]) == ("-5", "2", "12")
    assert {"TABLE", "VIEW"} <= set(jdbc["table types"])


def browse(connection, sql, *values):
    return connection.cursor(row_factory=dict_row).execute(sql, values, prepare=True).fetchall()


def test_dbeavers_first_queries_load_no_table(connection, notices):
    (session,) = browse(connection, "SELECT current_schema(), session_user")
    assert session == {"current_schema": "default", "session_user": "icefold"}
    assert browse(connection, "SHOW search_path") == [{"search_path": "default"}]
    assert browse(connection, "SELECT version()")[0]["version"].startswith("PostgreSQL 16")
    (database,) = browse(connection, "SELECT d.oid, d.* FROM pg_database d WHERE datname=%s", "any")
    assert (database["datallowconn"], database["datistemplate"]) == (True, False)
    schemas = """SELECT s.oid, s.*, about.description FROM pg_catalog.pg_namespace s
        LEFT OUTER JOIN pg_catalog.pg_description about ON about.objoid = s.oid
          AND about.objsubid = 0 AND about.classoid = 'pg_namespace'::regclass ORDER BY nspname"""
    assert [row["nspname"] for row in browse(connection, schemas)] == JDBC["schemas"]
    types = """SELECT t.oid, t.*, r.relkind, about.description,
          format_type(nullif(t.typbasetype, 0), t.typtypmod) AS base
        FROM pg_catalog.pg_type t LEFT OUTER JOIN pg_catalog.pg_class r ON r.oid = t.typrelid
        LEFT OUTER JOIN pg_catalog.pg_description about ON t.oid = about.objoid
        WHERE r.relkind IS NULL OR r.relkind = 'c'"""
    found = {row["typname"]: (row["oid"], row["base"]) for row in browse(connection, types)}
    assert (found["int8"], found["numeric"]) == ((20, None), (1700, None))
    assert notices == []


def test_dbeavers_queries_lead_from_a_schema_to_its_columns(connection, notices):
    (schema,) = browse(connection, "SELECT oid FROM pg_namespace WHERE nspname = %s", "db")
    tables = """SELECT r.oid, r.*, about.description, pg_get_expr(r.relpartbound, r.oid) AS bound,
          pg_catalog.pg_get_partkeydef(r.oid) AS partitioning
        FROM pg_catalog.pg_class r LEFT OUTER JOIN pg_catalog.pg_description about
          ON about.objoid = r.oid AND about.objsubid = 0 AND about.classoid = 'pg_class'::regclass
        WHERE r.relnamespace = %s AND r.relkind NOT IN ('i', 'I', 'c') ORDER BY r.relname"""
    found = browse(connection, tables, schema["oid"])
    assert [(row["relname"], row["description"], row["partitioning"]) for row in found] == [
        ("orders", "All orders", None),
        ("typed", None, None),
    ]
    columns = """SELECT r.relname, a.*, pg_get_expr(f.adbin, f.adrelid, true) AS fallback,
          about.description
        FROM pg_catalog.pg_attribute a INNER JOIN pg_catalog.pg_class r ON (a.attrelid = r.oid)
        LEFT OUTER JOIN pg_attrdef f ON (a.attrelid = f.adrelid AND a.attnum = f.adnum)
        LEFT OUTER JOIN pg_description about ON (r.oid = about.objoid AND a.attnum = about.objsubid)
        WHERE NOT a.attisdropped AND r.oid = %s ORDER BY a.attnum"""
    found = browse(connection, columns, found[0]["oid"])
    assert [(c["attname"], c["atttypid"], c["attnotnull"], c["description"]) for c in found] == [
        ("id", 20, True, "The key"),
        ("price", 1700, False, "It's net"),
        ("note", 25, False, None),
    ]
    assert notices == []


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT k.*, CASE WHEN contype = 'c' THEN "substring"(pg_get_constraintdef(k.oid), 7) END
            FROM pg_constraint k JOIN pg_class r ON r.oid = k.conrelid""",
        "SELECT i.*, pg_stat_get_numscans(i.indexrelid) FROM pg_catalog.pg_index i",
        "SELECT w.*, pg_get_ruledef(w.oid) FROM pg_rewrite w WHERE rulename <> '_RETURN'::name",
        "SELECT * FROM pg_catalog.pg_policies WHERE schemaname = 'db' AND tablename = 'orders'",
        "SELECT pg_encoding_to_char(contoencoding) FROM pg_catalog.pg_conversion",
    ],
    ids=["constraints", "indexes", "rules", "policies", "conversions"],
)
def test_dbeavers_other_folders_are_empty(sql, connection):
    assert browse(connection, sql) == []


def test_the_first_schema_of_a_search_path_becomes_the_current_one(server):
    with connect(server) as session:
        session.execute('SET search_path = sales,"default"')
        assert session.execute("SELECT current_schema()").fetchall() == [("sales",)]
        assert session.execute("SELECT * FROM orders").description[0].name == "region"


def test_a_prepared_query_sees_what_changed_after_connecting(connection, server):
    query = """SELECT relname, attname, format_type(atttypid, atttypmod) FROM pg_class c
        JOIN pg_attribute ON attrelid = c.oid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = %s ORDER BY attnum"""
    late, alter = "scratch.late", "ALTER TABLE scratch.late"
    for change, expected in [
        ("SELECT 1", []),
        (f"CREATE TABLE {late} (a INT)", [("a", "integer")]),
        (f"{alter} ADD COLUMN b DECIMAL(5, 0)", [("a", "integer"), ("b", "numeric(5,0)")]),
        (f"{alter} DROP COLUMN a; {alter} RENAME COLUMN b TO c", [("c", "numeric(5,0)")]),
        (f"DROP TABLE {late}", []),
    ]:
        server.sql(change)
        found = connection.execute(query, ["scratch"], prepare=True).fetchall()
        assert found == [("late", *column) for column in expected]


OF_ORDERS = "FROM pg_attribute WHERE attrelid = 'db.orders'::regclass"
ANSWERS = {
    f"SELECT string_agg(attname, ',' ORDER BY attnum DESC) {OF_ORDERS}": ["note,price,id"],
    f"SELECT attname {OF_ORDERS} AND attnotnull = 't'": ["id"],
    f"SELECT attname {OF_ORDERS} AND attnotnull = 'true'": ["id"],
    f"SELECT attname {OF_ORDERS} AND 't' = attnotnull": ["id"],
    f"SELECT attname {OF_ORDERS} AND attnotnull IN ('t')": ["id"],
    f"SELECT attname {OF_ORDERS} ORDER BY col_description(attrelid, attnum)": [
        "price",
        "id",
        "note",
    ],
    "SELECT attname FROM pg_attribute WHERE attrelid = 'SALES.Orders'::regclass": ["region"],
    """SELECT attname FROM pg_attribute WHERE attrelid = '"Mixed"."Events"'::regclass""": ["upper"],
    """SELECT attname FROM pg_attribute WHERE attrelid = '"Mixed".events'::regclass""": ["lower"],
    "SELECT oid::regclass::text FROM pg_class WHERE relname LIKE 'O%'": [f'"Mixed"."{ODD_TABLE}"'],
    "SELECT to_regclass('db.orders') IS NOT NULL": [True],
    "SELECT to_regclass('db.missing')": [None],
    "SELECT obj_description('db.orders'::regclass, 'pg_class')": ["All orders"],
    "SELECT tablename FROM pg_tables WHERE schemaname = 'sales' ORDER BY 1": ["orders", "pg_users"],
    "SELECT relname FROM pg_class WHERE relname = ANY ('{typed,whole}') ORDER BY 1": [
        "typed",
        "whole",
    ],
    "SELECT relname FROM pg_class WHERE relname ~ '^[A-Z]' ORDER BY 1 OFFSET 1": [ODD_TABLE],
    "SELECT coalesce(relnatts, 17) FROM pg_class WHERE relname = 'typed'": [17],
    "SELECT concat_ws('.', relacl, relname) FROM pg_class WHERE relname = 'typed'": ["typed"],
    # Conditions decide which tables are loaded, and these must not leave one out.
    "SELECT (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid) FROM pg_class c"
    " WHERE relname = 'orders' ORDER BY 1": [1, 3],
    "SELECT attname FROM pg_class c JOIN pg_attribute ON attrelid = c.oid"
    " WHERE relname = 'whole' OR attname = 'price' ORDER BY 1": ["id", "price"],
    "SELECT relname FROM pg_class c LEFT JOIN pg_attribute ON attrelid = c.oid"
    " WHERE attrelid IS NULL": ["lost"],
    "SELECT col_description('db.orders'::regclass, 1) FROM pg_class WHERE relname = 'whole'": [
        "The key"
    ],
    "SELECT attname FROM pg_class, pg_attribute"
    " WHERE relname = 'whole' AND attrelid = 'sales.orders'::regclass": ["region"],
    "SELECT attname FROM pg_namespace, pg_attribute"
    " WHERE nspname = 'scratch' AND attname = 'price'": ["price"],
    # These only look like queries of the catalog.
    "SELECT user_id + version FROM sales.pg_users": [3],
    "SELECT current_job FROM sales.pg_users AS pg_class": ["pg_class"],
    "SELECT note FROM db.orders WHERE note <> 'pg_catalog.pg_class' AND id = 1 -- version()": ["a"],
    "SELECT initcap('pg_class') AS version": ["Pg_Class"],
}


@pytest.mark.parametrize("sql", ANSWERS)
def test_a_query_gets_the_rows_that_it_means(sql, connection):
    assert [value for (value,) in connection.execute(sql)] == ANSWERS[sql]


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        (f"SELECT array_agg(attname) {OF_ORDERS}", "array_agg"),
        ("SELECT soundex(relname) FROM pg_class", "soundex"),
        ("SELECT format('%s%s', relname, relacl) FROM pg_class", "format"),
        ("SELECT relname FROM pg_class WHERE relname SIMILAR TO 'o%'", "SIMILAR TO"),
        ("SELECT DISTINCT ON (relname) relname FROM pg_class", "DISTINCT ON"),
        ("SELECT * FROM pg_database, generate_series(1, 3)", "generate_series"),
        ("SELECT relname FROM pg_class, db.orders", "db.orders"),
        ("SELECT * FROM pg_catalog.pg_stat_activity", "pg_stat_activity"),
        ("SELECT relnam FROM pg_class", "relnam"),
        ("SELECT 1 FROM pg_class WHERE oid = 'db.missing'::regclass", "does not exist"),
        ("SELECT current_setting('no_such_setting')", "setting"),
    ],
)
def test_what_cannot_be_answered_is_refused_by_name(sql, named, connection):
    with pytest.raises(psycopg.DatabaseError, match=named):
        connection.execute(sql)
    assert connection.execute("SELECT current_schema()").fetchall() == [("default",)]
