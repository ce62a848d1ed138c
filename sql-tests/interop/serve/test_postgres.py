"""The PostgreSQL port, through psql, psycopg and the JDBC driver."""

import math
import os
import select
import socket
import struct
import uuid
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import psycopg
import pytest
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

from harness import Warehouse, local
from rows import assert_same_rows
from samples import NESTED, PRIMITIVES, every_type
from serve.clients import ENDLESS, connect, endless, first_error, inserts, java, psql
from serve.server import WAIT_SECONDS, Server, eventually

FORMATS = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return Warehouse(tmp_path_factory.mktemp("postgres"))


@pytest.fixture(scope="module")
def server(warehouse):
    with Server(warehouse.path) as server:
        yield server


@pytest.fixture
def connection(server):
    with connect(server) as connection:
        yield connection


@pytest.fixture
def table(server, warehouse):
    """The ids 0 to 2, each in a file of its own."""
    name = warehouse.new_name()
    server.sql(f"CREATE TABLE {name} (id BIGINT, part STRING); {inserts(name, 3)}")
    return name


def ids(warehouse, name):
    return sorted(row["id"] for row in warehouse.rows(name))


def assert_optimized(warehouse, name):
    assert len(warehouse.data_files(name)) == 1
    assert len(warehouse.table(name).snapshots()) == 4
    assert ids(warehouse, name) == [0, 1, 2]


def neglect(server, namespace, *tables):
    """Make tables like `table`, for which three small files are enough to be due."""
    server.sql(f"CREATE NAMESPACE {namespace}")
    due = "TBLPROPERTIES ('icefold.auto-optimize.min-small-files' = '3')"
    for name in (f"{namespace}.{table}" for table in tables):
        server.sql(f"CREATE TABLE {name} (id BIGINT, part STRING) {due}; {inserts(name, 3)}")


@contextmanager
def without_metadata(warehouse, name):
    file = local(warehouse.table(name).metadata_location)
    aside = file.rename(file.with_suffix(".aside"))
    try:
        yield
    finally:
        aside.rename(file)


def test_psql_selects_and_optimizes(server, warehouse, table):
    done = psql(server, "-c", f"SELECT id, part, NULL AS nothing FROM {table} ORDER BY id")
    assert (done.stdout, done.stderr) == ("id|part|nothing\n0|a|\n1|a|\n2|a|\n(3 rows)\n", "")

    done = psql(server, "-c", f"OPTIMIZE {table} ZORDER BY id, part")
    header, values, _ = (line.split("|") for line in done.stdout.splitlines())
    result = dict(zip(header, values, strict=True))
    assert result["rewritten_data_files_count"] == "3"
    assert result["snapshot_id"] == str(warehouse.head(table))
    assert_optimized(warehouse, table)


def test_psql_gets_every_result_of_a_script(server, table):
    script = f"INSERT INTO {table} VALUES (3, ';'), (4, 'b'); DELETE FROM {table} WHERE id < 3;"
    done = psql(server, "-t", "-c", f"{script} SELECT min(part) FROM {table}; -- the end")
    assert (done.stdout, done.stderr) == ("INSERT 0 2\nDELETE 3\n;\n", "")


def test_psql_stops_a_script_at_its_first_error(server, warehouse, table):
    script = f"{inserts(table, 1, 3)}; SELECT nothing FROM {table}; {inserts(table, 1, 4)}"
    done = psql(server, "-t", "-c", script, "-c", "SELECT 'usable'")
    assert done.stdout == "INSERT 0 1\nusable\n"
    assert done.stderr.startswith("ERROR: ")
    assert "nothing" in done.stderr
    assert ids(warehouse, table) == [0, 1, 2, 3]


def test_a_script_with_an_unknown_procedure_runs_nothing(server, warehouse, table):
    done = psql(server, "-c", f"{inserts(table, 1, 3)}; CALL system.expire_snapshot('{table}')")
    assert (done.returncode, done.stdout) == (1, "")
    assert "there is no procedure expire_snapshot" in done.stderr
    assert ids(warehouse, table) == [0, 1, 2]


def test_psql_fails_if_one_of_all_tables_does(server, warehouse):
    neglect(server, "nightly", "a", "b", "c")
    with without_metadata(warehouse, "nightly.b"):
        done = psql(server, "-c", "OPTIMIZE ALL TABLES IN nightly")
    assert done.returncode == 1
    assert "1 of 3 tables failed" in done.stderr
    assert "nightly.b" in done.stderr
    assert_optimized(warehouse, "nightly.a")
    assert_optimized(warehouse, "nightly.c")
    assert "before this statement" not in done.stderr


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "extended"])
def test_trinos_optimize_gives_its_row(prepare, connection, warehouse, table):
    cursor = connection.cursor(row_factory=dict_row)
    (result,) = cursor.execute(f"ALTER TABLE {table} EXECUTE optimize", prepare=prepare).fetchall()
    assert result["rewritten_data_files_count"] == 3
    assert result["snapshot_id"] == warehouse.head(table)
    assert_optimized(warehouse, table)


@FORMATS
def test_psycopg_selects_and_optimizes(binary, connection, warehouse, table):
    cursor = connection.cursor(binary=binary, row_factory=dict_row)
    cursor.execute(f"SELECT * FROM {table} WHERE id > %s ORDER BY id", [0])
    assert cursor.fetchall() == [{"id": 1, "part": "a"}, {"id": 2, "part": "a"}]

    (result,) = cursor.execute(f"OPTIMIZE {table} WHERE id >= %s ZORDER BY id", [0]).fetchall()
    assert result["rewritten_data_files_count"] == 3
    assert result["snapshot_id"] == warehouse.head(table)
    assert_optimized(warehouse, table)


def test_procedures_take_parameters_and_send_notices(connection, warehouse, table):
    notices = []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    call = "CALL system.expire_snapshots(table => %s, older_than => %s, retain_last => %s)"
    cursor = connection.cursor(row_factory=dict_row)
    (result,) = cursor.execute(call, [table, datetime.now(UTC), 2]).fetchall()
    assert result["deleted_manifest_lists_count"] == 1
    assert len(warehouse.table(table).snapshots()) == 2
    assert any("snapshot" in notice for notice in notices)


PARAMETERS = {
    "BOOLEAN": [True, False, None],
    "INT": [-(2**31), 7],
    "BIGINT": [-(2**63), 2**63 - 1],
    "DOUBLE": [0.1, -1e308, 5e-324, math.inf],
    "DECIMAL(38, 10)": [Decimal("-0.0000000001"), Decimal("9" * 28 + "." + "9" * 10), Decimal(0)],
    "DATE": [date(1, 1, 1), date(2024, 2, 29)],
    "TIME": [time.min, time.max],
    "TIMESTAMP_NTZ": [datetime(1600, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 999999)],
    "TIMESTAMP": [datetime(2024, 2, 29, 12, 0, 0, 1, timezone(timedelta(hours=5, minutes=30)))],
    "STRING": ["", "it's", "\\", "\\'; DROP TABLE t; --", "$2", '"a"\n`b` é😀', "${name}"],
    "BINARY": [b"", b"\0\xff'\\"],
    "UUID": [uuid.UUID(int=2**127 + 1)],
}


@pytest.mark.parametrize("placeholder", ["%t", "%b"], ids=["text", "binary"])
def test_parameters_of_every_type_arrive_as_they_are(placeholder, connection, warehouse):
    name = warehouse.new_name()
    columns = {f"c{n}": values for n, values in enumerate(PARAMETERS.values())}
    declared = ", ".join(f"c{n} {kind}" for n, kind in enumerate(PARAMETERS))
    connection.execute(f"CREATE TABLE {name} ({declared})")
    rows = [
        {column: values[n % len(values)] for column, values in columns.items()}
        for n in range(max(map(len, columns.values())))
    ]
    values = ", ".join([f"({', '.join([placeholder] * len(columns))})"] * len(rows))
    given = [value for row in rows for value in row.values()]
    assert connection.execute(f"INSERT INTO {name} VALUES {values}", given).rowcount == len(rows)
    assert warehouse.rows(name) == rows

    condition = " AND ".join(f"{column} = {placeholder}" for column in columns)
    found = connection.execute(f"SELECT count(*) FROM {name} WHERE {condition}", given[:12])
    assert found.fetchall() == [(1,)]


@pytest.mark.parametrize("placeholder", ["%t", "%b"], ids=["text", "binary"])
def test_a_number_with_an_exponent_is_exact(placeholder, connection, warehouse):
    small = Decimal("1.2345678901234567891E-7")
    for number in (small, -small, Decimal("1.2345678901234567891E+25"), Decimal("1E+3")):
        (found,) = connection.execute(f"SELECT {placeholder} AS n", [number]).fetchone()
        assert (type(found), found) == (Decimal, number)

    name, neighbour = warehouse.new_name(), Decimal("1.2345678901234567892E-7")
    connection.execute(f"CREATE TABLE {name} (n DECIMAL(38, 30))")
    rows = f"({placeholder}), ({placeholder})"
    connection.execute(f"INSERT INTO {name} VALUES {rows}", [small, neighbour])
    connection.execute(f"DELETE FROM {name} WHERE n = {placeholder}", [neighbour])
    assert warehouse.rows(name) == [{"n": small}]


def test_text_with_an_offset_is_read_as_its_columns_type(connection, warehouse):
    name, text = warehouse.new_name(), "2024-02-29 00:30:00+01"
    connection.execute(f"CREATE TABLE {name} (ts TIMESTAMP_NTZ, tz TIMESTAMPTZ, day DATE, s TEXT)")
    connection.execute(f"INSERT INTO {name} VALUES (%s, %s, %s, %s)", [text] * 4)
    assert warehouse.rows(name) == [
        {
            "ts": datetime(2024, 2, 29, 0, 30),
            "tz": datetime(2024, 2, 28, 23, 30, tzinfo=UTC),
            "day": date(2024, 2, 29),
            "s": text,
        }
    ]
    for column in ("ts", "tz", "day", "s"):
        found = connection.execute(f"SELECT count(*) FROM {name} WHERE {column} = %s", [text])
        assert found.fetchall() == [(1,)], column


def test_only_real_placeholders_are_replaced(connection):
    query = """SELECT '$1' AS "$2", $2 -- $3\n, /* $4 */ 1-$1, $2 AS again LIMIT $3"""
    cursor = psycopg.RawCursor(connection).execute(query, [-5, "x", 1])
    assert cursor.fetchall() == [("$1", "x", 6, "x")]
    assert cursor.description[0].name == "$2"


@pytest.fixture(scope="module")
def all_types(warehouse):
    data = every_type(24)
    return warehouse.create(data), data


def as_json(value, kind):
    """A nested value, as it is after the trip through JSON."""
    if value is None:
        return None
    if hasattr(kind, "item_type"):
        return {str(key): as_json(item, kind.item_type) for key, item in value}
    if isinstance(value, dict):
        return {field.name: as_json(value[field.name], field.type) for field in kind}
    if isinstance(value, list):
        return [as_json(item, kind.value_type) for item in value]
    return "NaN" if value != value else value


@FORMATS
@pytest.mark.parametrize("column", [*PRIMITIVES, *NESTED])
def test_values_of_every_type_come_back_as_they_are(column, binary, connection, all_types):
    name, data = all_types
    cursor = connection.cursor(binary=binary)
    got = [value for (value,) in cursor.execute(f"SELECT {column} FROM {name} ORDER BY id")]
    expected = data[column].to_pylist()
    if column in NESTED:
        assert got == [as_json(value, data[column].type) for value in expected]
        return
    if column == "c_float":
        # Text has the fewest digits that tell one float from the next, and Python reads a double.
        got = [value and struct.unpack("f", struct.pack("f", value))[0] for value in got]
    assert_same_rows([{column: value} for value in got], [{column: value} for value in expected])


@FORMATS
def test_nanoseconds_are_cut_to_microseconds(binary, connection, warehouse):
    name, moment = warehouse.new_name(), "'2024-02-29 12:00:00.123456089'"
    columns = "(a TIMESTAMP_NS, b TIMESTAMPTZ_NS) TBLPROPERTIES ('format-version' = '3')"
    connection.execute(f"CREATE TABLE {name} {columns}")
    connection.execute(f"INSERT INTO {name} VALUES ({moment}, {moment})")
    cut = datetime(2024, 2, 29, 12, 0, 0, 123456)
    rows = connection.cursor(binary=binary).execute(f"SELECT * FROM {name}").fetchall()
    assert rows == [(cut, cut.replace(tzinfo=UTC))]


@FORMATS
def test_types_that_only_queries_have(binary, connection):
    query = """SELECT CAST(-1 AS TINYINT), arrow_cast(18446744073709551615, 'UInt64'), NULL,
        arrow_cast('a', 'Dictionary(Int32, Utf8)'), row_number() OVER ()"""
    rows = connection.cursor(binary=binary).execute(query).fetchall()
    assert rows == [(-1, 2**64 - 1, None, "a", 1)]


def test_describing_a_statement_does_not_run_it(connection, warehouse, table):
    made, raw = warehouse.new_name(), connection.pgconn
    statements = [
        f"CREATE TABLE {made} AS SELECT * FROM {table}",
        f"ALTER TABLE {made} ADD COLUMN extra INT",
        f"INSERT INTO {made} VALUES (3, 'a', 1)",
        f"OPTIMIZE {made} SORT BY id",
        f"CALL system.rewrite_manifests('{made}')",
        f"ALTER TABLE {made} CREATE TAG once",
        f"VACUUM {made} RETAIN 0 HOURS",
        f"DROP TABLE {made}",
    ]

    def version():
        return warehouse.catalog.table_exists(made) and warehouse.metadata_location(made)

    for statement in statements:
        before = version()
        assert raw.prepare(b"", statement.encode()).error_message == b""
        described = raw.describe_prepared(b"")
        assert described.error_message == b""
        assert version() == before, statement
        result = raw.exec_prepared(b"", [])
        assert result.error_message == b""
        assert described.nfields == result.nfields, statement
        if statement.startswith("OPTIMIZE"):
            assert ids(warehouse, made) == [0, 1, 2, 3]
            assert len(warehouse.table(made).snapshots()) == 3
    assert not version()


def test_a_prepared_query_sees_later_commits(connection, table):
    for count in range(3, 6):
        found = connection.execute(f"SELECT count(*) FROM {table}", prepare=True)
        assert found.fetchall() == [(count,)]
        connection.execute(f"INSERT INTO {table} VALUES (%s, %s)", [count, "a"], prepare=True)


def test_a_prepared_query_fails_if_its_columns_have_changed(connection, table):
    raw = connection.pgconn
    raw.prepare(b"all", f"SELECT * FROM {table}".encode())
    raw.describe_prepared(b"all")
    connection.execute(f"ALTER TABLE {table} ADD COLUMN extra INT")

    # libpq asks for the columns at each run, where JDBC goes by what it was told before.
    def message(kind, body):
        return kind + (len(body) + 4).to_bytes(4) + body

    with socket.socket(fileno=os.dup(connection.fileno())) as same:
        bind, execute = message(b"B", b"\0all\0" + bytes(6)), message(b"E", bytes(5))
        same.sendall(bind + execute + message(b"S", b""))
        answer = b""
        while not answer.endswith(message(b"Z", b"I")):
            assert select.select([same], [], [], WAIT_SECONDS)[0]
            answer += same.recv(1000)
    assert b"C0A000\0" in answer
    assert raw.exec_prepared(b"all", []).nfields == 3


def test_a_read_only_transaction_refuses_writes(server, warehouse, table):
    with connect(server, autocommit=False) as connection:
        connection.read_only = True
        assert connection.execute(f"SELECT count(*) FROM {table}").fetchall() == [(3,)]
        for sql in (inserts(table, 1, 3), f"OPTIMIZE {table} FULL", f"DROP TABLE {table}"):
            with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
                connection.execute(sql)
            connection.rollback()
        connection.read_only = False
        connection.execute(inserts(table, 1, 4))
    assert ids(warehouse, table) == [0, 1, 2, 4]


READ_ONLY = "default_transaction_read_only"


def assert_only_reads(connection, table):
    assert connection.execute(f"SELECT count(*) FROM {table}").fetchall() == [(3,)]
    for prepare in (False, True):
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute(f"DELETE FROM {table}", prepare=prepare)
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction), connection.transaction():
        connection.execute(f"DELETE FROM {table}")


def test_read_only_is_obeyed_at_start_up(server, warehouse, table):
    for options in (
        f"-c {READ_ONLY}=on",
        f"-c{READ_ONLY}=true",
        f"--{READ_ONLY}=1",
        "--default-transaction-read-only=ON",
        rf"-c application_name=two\ words  -c {READ_ONLY.upper()}=yes",
    ):
        with connect(server, options=options) as connection:
            assert_only_reads(connection, table)
    delete = f"DELETE FROM {table} WHERE id = 0"
    assert "read-only" in psql(server, "-c", delete, PGOPTIONS=f"-c {READ_ONLY}=on").stderr
    assert first_error(server, {READ_ONLY: "on"}, delete)["C"] == "25006"
    assert ids(warehouse, table) == [0, 1, 2]
    assert first_error(server, {READ_ONLY: "off"}, delete) == {}
    assert ids(warehouse, table) == [1, 2]


def test_read_only_is_obeyed_when_it_is_set(server, warehouse, table):
    for setting in (
        f"SET {READ_ONLY} = on",
        f"SET SESSION {READ_ONLY} TO 'true'",
        "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    ):
        with connect(server) as connection:
            connection.execute(setting)
            assert_only_reads(connection, table)
    with connect(server, options=f"-c {READ_ONLY}=on") as connection:
        connection.execute(f"SET {READ_ONLY} = off")
        connection.execute(inserts(table, 1, 3))
    assert ids(warehouse, table) == [0, 1, 2, 3]


@pytest.mark.parametrize("setting", ["SET TRANSACTION READ ONLY", "SET transaction_read_only = on"])
def test_read_only_holds_for_a_block_or_a_query_string(setting, connection, warehouse, table):
    with connection.transaction(force_rollback=True):
        connection.execute(setting)
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute(f"DELETE FROM {table}")
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        connection.execute(f"{setting}; SELECT 1; DELETE FROM {table}")
    connection.execute(f"{setting}; SELECT 1")
    connection.execute(inserts(table, 1, 3))
    assert ids(warehouse, table) == [0, 1, 2, 3]


def test_the_time_zone_and_namespace_are_taken_at_start_up(server, warehouse):
    name = warehouse.new_name()
    server.sql(f"CREATE TABLE {name} (tz TIMESTAMPTZ)")
    insert = f"INSERT INTO {name.removeprefix('db.')} VALUES ('2024-02-29 09:00:00')"
    for settings in (
        {"TimeZone": "Asia/Tokyo", "search_path": "db"},
        {"timezone": "Asia/Tokyo", "options": "-c search_path=db"},
        {"options": '--TimeZone=Asia/Tokyo -c search_path="db"'},
    ):
        assert first_error(server, settings, insert) == {}
    assert warehouse.rows(name) == [{"tz": datetime(2024, 2, 29, tzinfo=UTC)}] * 3


def ways_to_start_with(name, value):
    return {name: value}, {"options": f"-c {name}={value}"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("application_name", "nightly"),
        ("extra_float_digits", "3"),
        ("client_min_messages", "warning"),
        ("DateStyle", "ISO"),
        ("IntervalStyle", "postgres"),
        ("statement_timeout", "0"),
        ("lock_timeout", "0"),
        ("idle_in_transaction_session_timeout", "0"),
        ("standard_conforming_strings", "on"),
        ("client_encoding", "UTF8"),
        ("client_encoding", "utf-8"),
        ("client_encoding", "SQL_ASCII"),
    ],
)
def test_a_harmless_start_up_setting_is_accepted(name, value, server):
    for settings in ways_to_start_with(name, value):
        assert first_error(server, settings, "SELECT 1") == {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("client_encoding", "LATIN1"),
        ("statement_timeout", "5000"),
        ("lock_timeout", "1s"),
        ("idle_in_transaction_session_timeout", "1"),
        ("standard_conforming_strings", "off"),
        ("search_path", "db,other"),
        ("role", "reader"),
        ("default_transaction_read_olny", "on"),
    ],
)
def test_any_other_start_up_setting_ends_the_connection(name, value, server):
    for settings in ways_to_start_with(name, value):
        error = first_error(server, settings, "SELECT 1")
        assert (error["S"], error["C"]) == ("FATAL", "0A000")
        assert name in error["M"]


@pytest.mark.parametrize("name", [READ_ONLY, "TimeZone"])
def test_a_start_up_value_that_means_nothing_ends_the_connection(name, server):
    for settings in ways_to_start_with(name, "perhaps"):
        assert first_error(server, settings, "SELECT 1")["S"] == "FATAL"


def test_text_is_never_taken_in_another_encoding(server, connection):
    done = psql(server, "-c", "SELECT 1", PGCLIENTENCODING="LATIN1")
    assert (done.returncode, done.stdout) == (2, "")
    assert "client_encoding" in done.stderr
    assert psql(server, "-t", "-c", "SELECT 'é'", PGCLIENTENCODING="SQL_ASCII").stdout == "é\n"
    with pytest.raises(psycopg.DatabaseError):
        connection.execute("SET client_encoding = 'LATIN1'")


def test_results_stream_and_have_no_row_limit(connection):
    assert connection.execute("SELECT * FROM range(30000)").rowcount == 30000
    raw = connection.pgconn
    raw.nonblocking = 0
    raw.send_query(b"SELECT * FROM range(1000000000000000)")
    raw.set_single_row_mode()
    assert raw.get_result().get_value(0, 0) == b"0"
    connection.close()


def test_each_connection_is_a_session(server, connection, table):
    short = table.removeprefix("db.")
    connection.execute("USE db")
    connection.execute(f"CREATE VIEW mine AS SELECT id FROM {short}")
    connection.execute("SET TIME ZONE 'Asia/Tokyo'")
    assert connection.execute("SELECT count(*) FROM mine").fetchall() == [(3,)]
    hour = "SELECT hour(CAST(to_timestamp(0) AS TIMESTAMP WITH TIME ZONE))"
    with connect(server) as other:
        assert other.execute(hour).fetchall() == [(0,)]
        for name in (short, "db.mine"):
            with pytest.raises(psycopg.Error, match=name.removeprefix("db.")):
                other.execute(f"SELECT * FROM {name}")


def test_a_rollback_with_nothing_to_undo_succeeds(server, warehouse, table):
    with connect(server, autocommit=False) as connection:
        notices = []
        connection.add_notice_handler(lambda notice: notices.append(notice.severity))
        connection.execute(inserts(table, 1, 3))
        connection.commit()
        connection.execute(f"SELECT * FROM {table}")
        assert connection.execute(f"DELETE FROM {table} WHERE id = 9").rowcount == 0
        connection.rollback()
        assert notices == []
    assert ids(warehouse, table) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO {} VALUES (3, 'a')",
        "DELETE FROM {} WHERE id = 0",
        "INSERT OVERWRITE {0} SELECT * FROM {0} WHERE id = 9",
        "TRUNCATE TABLE {}",
        "ALTER TABLE {} ADD COLUMN extra INT",
        "OPTIMIZE {} SORT BY id",
    ],
)
def test_a_rollback_that_cannot_undo_a_write_is_an_error(write, connection, warehouse, table):
    before = warehouse.metadata_location(table)
    connection.execute("BEGIN")
    connection.execute(write.format(table))
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="nothing was undone"):
        connection.execute("ROLLBACK")
    assert connection.info.transaction_status == TransactionStatus.IDLE
    assert warehouse.metadata_location(table) != before
    connection.execute("BEGIN; SELECT 1; ROLLBACK")


@pytest.mark.parametrize(
    "sql",
    [
        "OPTIMIZE {} OPTIONS ('dry-run' = 'true')",
        "VACUUM {} DRY RUN",
        "CALL system.remove_orphan_files('{}', dry_run => true)",
        "OPTIMIZE ALL TABLES IN db LIKE 'none' DRY RUN",
    ],
)
def test_a_dry_run_leaves_nothing_to_undo(sql, connection, table):
    connection.execute("BEGIN")
    connection.execute(sql.format(table))
    assert connection.execute("ROLLBACK").statusmessage == "ROLLBACK"


def test_psql_runs_nothing_after_an_error_in_a_block(server, warehouse, table):
    script = ["BEGIN", f"INSERT INTO db.missing SELECT * FROM {table}", f"DELETE FROM {table}"]
    script += ["COMMIT", f"SELECT count(*) FROM {table}"]
    done = psql(server, "-t", "-v", "VERBOSITY=sqlstate", *(f"-c{sql}" for sql in script))
    assert done.stdout == "BEGIN\nROLLBACK\n3\n"
    assert done.stderr.splitlines()[1:] == ["ERROR:  25P02"]
    assert ids(warehouse, table) == [0, 1, 2]


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "extended"])
def test_any_error_fails_the_rest_of_its_block(prepare, connection, warehouse, table):
    for wrong, end in [
        ("SELECT 1 +", "COMMIT"),
        ("SELECT 'open", "ROLLBACK"),
        ("SELECT $1", "END"),
        ("SELECT * FROM db.missing", "ABORT"),
        (f"INSERT INTO {table} SELECT 1 / id, part FROM {table}", "ROLLBACK"),
        (f"SELECT 1 / id FROM {table}", "COMMIT"),
    ]:
        connection.execute("BEGIN")
        assert connection.info.transaction_status == TransactionStatus.INTRANS
        with pytest.raises(psycopg.DatabaseError):
            connection.execute(wrong, prepare=prepare)
        for sql in (f"DELETE FROM {table}", "SELECT 1", "BEGIN", "SET TIME ZONE 'UTC'"):
            assert connection.info.transaction_status == TransactionStatus.INERROR
            with pytest.raises(psycopg.errors.InFailedSqlTransaction):
                connection.execute(sql, prepare=prepare)
        assert connection.execute(end, prepare=prepare).statusmessage == "ROLLBACK"
        assert connection.info.transaction_status == TransactionStatus.IDLE
    assert ids(warehouse, table) == [0, 1, 2]


def test_a_statement_that_was_prepared_earlier_fails_too(connection, warehouse, table):
    delete = f"DELETE FROM {table} WHERE id = %s"
    connection.execute(delete, [0], prepare=True)
    with pytest.raises(psycopg.DatabaseError):
        connection.execute("BEGIN; SELECT nothing")
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        connection.execute(delete, [1], prepare=True)
    connection.rollback()
    assert ids(warehouse, table) == [1, 2]


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_the_end_of_a_failed_block_says_that_its_write_stays(end, connection, warehouse, table):
    connection.execute("BEGIN")
    connection.execute(inserts(table, 1, 3))
    with pytest.raises(psycopg.DatabaseError):
        connection.execute("SELECT nothing")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="nothing was undone"):
        connection.execute(end)
    assert connection.info.transaction_status == TransactionStatus.IDLE
    assert ids(warehouse, table) == [0, 1, 2, 3]


def test_an_error_says_whether_earlier_writes_stay(connection, warehouse, table):
    with pytest.raises(psycopg.DatabaseError, match="stay committed"):
        connection.execute(f"{inserts(table, 1, 3)}; SELECT nothing")
    with pytest.raises(psycopg.DatabaseError, match="stay committed"):
        connection.cursor().executemany(
            f"INSERT INTO {table} VALUES (8 / %s, 'a')", [[2], [0], [1]]
        )
    for harmless in ("SELECT 1", f"DELETE FROM {table} WHERE id = 9"):
        with pytest.raises(psycopg.DatabaseError) as failure:
            connection.execute(f"{harmless}; SELECT nothing")
        assert "stay committed" not in str(failure.value)
    assert ids(warehouse, table) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "extended"])
@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 1 +", "expected an expression"),
        ("SELECT 'open", "(?i)unterminated"),
        ("OPTIMIZE db.missing", "missing"),
        ("SELECT nothing", "nothing"),
        ("SELECT $1", r"\$1|takes 1 value"),
        ("SELECT 1 / (20000 - value) FROM range(30000)", "(?i)divide by zero"),
    ],
)
def test_an_error_leaves_the_connection_usable(sql, message, prepare, connection):
    with pytest.raises(psycopg.DatabaseError, match=message):
        connection.execute(sql, prepare=prepare)
    assert connection.execute("SELECT %s", ["usable"]).fetchall() == [("usable",)]


def test_an_empty_query_is_no_error(connection):
    for sql in ("", ";", "-- nothing"):
        for prepare in (False, True):
            assert connection.execute(sql, prepare=prepare).description is None


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "extended"])
def test_cancel(prepare, server, connection):
    eventually(lambda: not server.metrics()["icefold_queries_running"], "earlier queries to end")
    with endless(server, connection, prepare):
        pass
    assert connection.execute("SELECT 1").fetchall() == [(1,)]

    def recorded():
        return [
            each for each in server.get("queries", limit=2)["queries"] if each["sql"] == ENDLESS
        ]

    (query,) = eventually(recorded, "the history")
    assert (query["source"], query["state"]) == ("postgres", "cancelled")


@pytest.mark.parametrize("abruptly", [False, True], ids=["with a goodbye", "abruptly"])
def test_a_query_ends_when_its_client_leaves(abruptly, server):
    with connect(server) as connection:
        connection.pgconn.send_query(ENDLESS.encode())
        eventually(lambda: server.metrics()["icefold_queries_running"], "the query")
        if abruptly:
            with socket.socket(fileno=os.dup(connection.fileno())) as same:
                same.shutdown(socket.SHUT_RDWR)
        connection.close()
    eventually(lambda: not server.metrics()["icefold_queries_running"], "the query's end")


TYPED = """
CREATE TABLE db.typed (id BIGINT, b BOOLEAN, i INT, f FLOAT, d DOUBLE, n DECIMAL(9, 2), day DATE,
  t TIME, ts TIMESTAMP_NTZ, tz TIMESTAMP, s STRING, bin BINARY, fix FIXED(2), u UUID,
  st STRUCT<x: INT>, li ARRAY<INT>, ma MAP<STRING, INT>);
INSERT INTO db.typed VALUES (1, true, -7, 1.5, 0.1, -12345.60, '2024-02-29', '10:30:00.000001',
  '1969-12-31 23:59:59.999999', '2024-02-29 12:00:00', concat('it''s ', chr(92), ' é'), X'00ff',
  X'0102', X'80000000000000000000000000000001', {x: 1}, [1, NULL], MAP {'k': 2});
INSERT INTO db.typed (id) VALUES (2)
"""
TYPED_IN_JAVA = (
    "[1|true|-7|1.5|0.1|-12345.60|2024-02-29|10:30:00.000001|1969-12-31T23:59:59.999999"
    "|2024-02-29T12:00Z|it's \\ é|00ff|0102|80000000000000000000000000000001"
    f"""|{{"x":1}}|[1,null]|{{"k":2}}, 2{"|null" * 16}]"""
)


@pytest.fixture(scope="module")
def jdbc(server, warehouse):
    """What each scenario of JdbcClient.java saw. They share a JVM, which is slow to start."""
    server.sql(TYPED)
    server.sql(f"CREATE TABLE db.jdbc (id BIGINT, part STRING); {inserts('db.jdbc', 3)}")
    server.sql("CREATE TABLE db.grown (id BIGINT, part STRING)")
    server.sql("CREATE TABLE db.clock (ts TIMESTAMP_NTZ, tz TIMESTAMPTZ, day DATE, t TIME)")
    server.sql("CREATE TABLE db.kept AS SELECT 1 AS id; CREATE TABLE db.batch (id BIGINT)")
    neglect(server, "limited", "a", "b", "c")
    neglect(server, "flawed", "a", "b")
    with without_metadata(warehouse, "flawed.b"):
        return java(server, "JdbcClient.java", ENDLESS)


def test_jdbc_selects_and_optimizes(jdbc, warehouse):
    assert jdbc["select"] == ["[0|a, 1|a, 2|a]"]
    assert jdbc["optimize"] == ["3", str(warehouse.head("db.jdbc"))]
    assert_optimized(warehouse, "db.jdbc")


def test_jdbc_repeats_prepared_statements(jdbc, warehouse):
    assert jdbc["prepared"] == [f"1 [{id}|it's {id}]" for id in range(1, 9)]
    assert ids(warehouse, "db.grown") == list(range(1, 9))


def test_jdbc_sends_every_type(jdbc):
    assert jdbc["parameters"] == ["[1]"] * 8


def test_jdbc_sends_the_wall_clock_of_its_zone(jdbc, warehouse):
    assert jdbc["clock"] == ["1 [1]"] * 8 + ["1", "[1]"]
    # Summer time begins between March and April.
    tens = [datetime(2024, month, 1, 10) for month in range(1, 8)]
    paris = ZoneInfo("Europe/Paris")
    assert sorted(warehouse.rows("db.clock"), key=lambda row: row["ts"]) == [
        {"ts": ten, "tz": ten.replace(tzinfo=paris), "day": ten.date(), "t": time(10)}
        for ten in tens
    ]


def test_jdbc_sends_an_exact_decimal(jdbc):
    assert jdbc["decimal"] == ["[1.2345678901234567891E-7]"]


def test_jdbc_reads_every_type_as_text_and_then_binary(jdbc):
    assert jdbc["types"] == [TYPED_IN_JAVA] * 8


def test_jdbc_limits_rows_as_zeppelin_does(jdbc):
    assert jdbc["zeppelin"] == [
        "0 updated",
        "0 updated",
        "2 updated",
        "1000 rows to id 999",
        "1 rows to rewritten_data_files_count 2",
        "1 rows to n 2502",
    ]


def test_a_jdbc_row_limit_leaves_no_table_undone(jdbc, warehouse):
    assert jdbc["limited"] == ["[default.limited.a|optimized]"]
    for name in ("limited.a", "limited.b", "limited.c"):
        assert_optimized(warehouse, name)


def test_a_jdbc_row_limit_hides_no_failed_table(jdbc, warehouse):
    (failure,) = jdbc["flawed"]
    assert "1 of 2 tables failed" in failure
    assert_optimized(warehouse, "flawed.a")


def test_jdbc_fetches_a_result_in_pieces(jdbc):
    assert jdbc["cursor"] == [str(sum(range(20000))), "1400"]


def test_jdbc_runs_each_write_once(jdbc, warehouse):
    assert jdbc["writes"] == ["null", "0", "[1, 1, 1]", "2"]
    assert ids(warehouse, "db.made") == [0]


def test_jdbc_goes_on_after_errors_and_time_outs(jdbc):
    assert jdbc["errors"] == ["[usable]"] * 3
    assert jdbc["cancel"] == ["57014", "[usable]"]


def test_jdbc_hears_of_a_failed_block_and_of_a_write_that_stays(jdbc):
    assert jdbc["aborted"] == ["25P02", "ok", "0A000", "[1, 2]"]


def test_jdbc_hears_that_part_of_a_batch_stays(jdbc, warehouse):
    (failure,) = jdbc["batch"]
    assert "BatchUpdateException" in failure
    assert "stay committed" in failure
    assert ids(warehouse, "db.batch") == [1, 2]


def test_jdbc_starts_in_its_current_schema(jdbc):
    assert jdbc["schema"] == ["[3]"]


def test_jdbc_answers_a_connection_pool(jdbc):
    assert jdbc["pool"] == ["true"] * 3
