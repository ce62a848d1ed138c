"""Behind a faulty network, a run ends correct or with a clear error, and nothing is lost."""

import pytest

from remote import faults
from remote.faults import IMPATIENT, Fault, answer, applied, rest_error, s3_error
from remote.proxy import Response
from samples import points

DATA = points(1_000)
ZORDER = "ZORDER BY a, b"
UNANSWERED = {
    "200 from elsewhere": answer(Response(200, b"<html>Sign in</html>")),
    "500": answer(rest_error(500, "CommitStateUnknownException")),
    "502": answer(Response(502, b"<html>Bad Gateway</html>")),
    "503": answer(rest_error(503)),
    "504": answer(Response(504)),
    "reset": faults.reset,
    "hang": faults.hang,
}


def cases(name, faults_by_id):
    return pytest.mark.parametrize(name, faults_by_id.values(), ids=list(faults_by_id))


@pytest.fixture
def table(rest):
    return rest.create(DATA, files=2, properties=IMPATIENT)


@pytest.fixture
def icefold(connect, proxied):
    return connect(proxied | {"rest.request-timeout": 3, "s3.request-timeout": 3})


def assert_untouched(rest, table):
    assert rest.operations(table) == ["append", "append"]
    assert rest.objects(table) == rest.reachable(table)
    rest.assert_holds(table, DATA)


@cases(
    "fault",
    {
        "503": answer(s3_error(503, "SlowDown")),
        "500": answer(s3_error(500, "InternalError")),
        "reset": faults.reset,
        "lost reply": applied(faults.reset),
        "cut": faults.cut,
    },
)
def test_every_store_request_fails_once(fault, table, rest, store, icefold):
    store.layers.append(injected := Fault(faults.anything, fault, times=1, each=True))
    icefold.optimize(table, ZORDER)
    assert injected.hits >= 8
    rest.assert_rewritten(table, DATA)


@cases("match", {"read": faults.read_data, "write": faults.write_data})
def test_a_store_request_hangs(match, table, rest, store, icefold):
    store.layers.append(injected := Fault(match, faults.hang, times=1))
    icefold.optimize(table, ZORDER)
    assert injected.hits == 1
    rest.assert_rewritten(table, DATA)


@cases(
    "match",
    {"read": faults.read_data, "write": faults.write_data, "list": faults.write_manifest_list},
)
def test_the_store_refuses(match, table, rest, store, icefold):
    store.layers.append(Fault(match, answer(s3_error(403, "AccessDenied"))))
    message = icefold.error_line(f"OPTIMIZE {table} {ZORDER}")
    assert rest.table(table).location() in message
    assert_untouched(rest, table)


def test_the_store_stays_unavailable(table, rest, store, icefold):
    store.layers.append(Fault(faults.write_data, answer(s3_error(503, "SlowDown"))))
    assert "SlowDown" in icefold.error_line(f"OPTIMIZE {table} {ZORDER}")
    assert_untouched(rest, table)


@cases(
    "fault",
    {
        "503": answer(rest_error(503)),
        "429": answer(Response(429, headers={"retry-after": "0"})),
        "reset": faults.reset,
        "cut": faults.cut,
    },
)
def test_every_catalog_read_fails_twice(fault, table, rest, front, icefold):
    front.layers.append(injected := Fault(faults.matching("GET"), fault, times=2, each=True))
    icefold.optimize(table, ZORDER)
    assert injected.hits >= 4
    rest.assert_rewritten(table, DATA)


def test_a_catalog_read_hangs(table, rest, front, icefold):
    front.layers.append(injected := Fault(faults.load_table, faults.hang, times=1))
    icefold.optimize(table, ZORDER)
    assert injected.hits == 1
    rest.assert_rewritten(table, DATA)


def test_the_catalog_stays_unavailable(table, rest, front, icefold):
    front.layers.append(Fault(faults.load_table, answer(rest_error(503))))
    assert "503" in icefold.error_line(f"OPTIMIZE {table} {ZORDER}")
    assert_untouched(rest, table)


def test_a_lost_race_is_retried_with_the_same_files(table, rest, front, store, icefold):
    more = points(len(DATA) + 10)
    append = faults.after(lambda: rest.append(table, more.slice(len(DATA))))
    front.layers.append(Fault(faults.commit, append, times=1))

    icefold.optimize(table, ZORDER)

    assert front.statuses(faults.commit) == [409, 200]
    assert len(store.requests(faults.write_data)) == 1
    assert len(rest.rows(table)) == len(more)
    assert rest.objects(table) == rest.reachable(table)


def test_rows_deleted_just_before_the_commit_stay_deleted(table, rest, front, icefold):
    delete = faults.after(lambda: rest.table(table).delete("id >= 500"))
    front.layers.append(Fault(faults.commit, delete, times=1))

    icefold.optimize(table, ZORDER)

    rest.assert_holds(table, DATA.slice(0, 500))
    assert rest.objects(table) == rest.reachable(table)


def test_a_conflict_exits_3(table, rest, front, icefold):
    first = rest.table(table).current_snapshot().parent_snapshot_id
    roll_back = rest.table(table).manage_snapshots().rollback_to_snapshot(first).commit
    front.layers.append(Fault(faults.commit, faults.after(roll_back), times=1))

    icefold.error_line(f"OPTIMIZE {table} {ZORDER}", status=3)

    assert rest.head(table) == first
    assert rest.objects(table) == rest.reachable(table)


def test_expiry_spares_a_snapshot_that_a_tag_moves_to(table, rest, front, icefold):
    def tag(snapshot):
        rest.table(table).manage_snapshots().create_tag(snapshot, "kept").commit()

    old = rest.head(table)
    tag(icefold.optimize(table, ZORDER)["snapshot_id"])
    front.layers.append(Fault(faults.commit, faults.after(lambda: tag(old)), times=1))

    icefold.sql(f"CALL system.expire_snapshots('{table}', older_than => now())")

    assert rest.table(table).refs()["kept"].snapshot_id == old
    assert len(rest.rows(table, snapshot_id=old)) == len(DATA)


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_refused_commit_removes_its_files(status, table, rest, front, icefold):
    kind = "NoSuchTableException" if status == 404 else "RuntimeException"
    front.layers.append(Fault(faults.commit, answer(rest_error(status, kind, "as it says"))))

    message = icefold.error_line(f"OPTIMIZE {table} {ZORDER}")

    assert "as it says" in message
    assert_untouched(rest, table)


@cases("fault", UNANSWERED | {"cut": faults.cut})
def test_a_commit_lands_and_its_reply_is_lost(fault, table, rest, front, icefold):
    front.layers.append(Fault(faults.commit, applied(fault)))

    result = icefold.optimize(table, ZORDER)

    assert result["snapshot_id"] == rest.head(table)
    assert len(front.requests(faults.commit)) == 1
    rest.assert_rewritten(table, DATA)


@cases("fault", UNANSWERED)
def test_a_commit_lands_after_the_run_has_given_up(fault, table, rest, front, icefold):
    front.layers.append(Fault(faults.commit, fault))

    assert "unknown" in icefold.error_line(f"OPTIMIZE {table} {ZORDER}", status=4)

    rest.assert_holds(table, DATA)
    front.layers.clear()
    (late,) = front.requests(faults.commit)
    assert front.answer(late).status == 200
    rest.assert_rewritten(table, DATA)


def test_a_commit_lands_and_the_catalog_goes_away(table, rest, front, icefold):
    def go_away():
        front.layers[:] = [faults.reset]

    front.layers += [Fault(faults.commit, applied(faults.reset))]
    front.layers += [Fault(faults.commit, faults.after(go_away))]

    assert "unknown" in icefold.error_line(f"OPTIMIZE {table} {ZORDER}", status=4)
    rest.assert_rewritten(table, DATA)


def test_an_expiry_of_unknown_outcome_deletes_nothing(table, rest, front, icefold):
    icefold.optimize(table, ZORDER)
    files = rest.objects(table)
    front.layers.append(Fault(faults.commit, faults.reset))

    icefold.error_line(f"CALL system.expire_snapshots('{table}', older_than => now())", status=4)

    assert rest.objects(table) == files


def test_orphans_are_not_judged_from_half_of_the_metadata(table, rest, minio, store, icefold):
    files = rest.objects(table)
    for file in files:
        minio.write(file, minio.read(file), days_old=10)
    manifests = faults.matching("GET", r"-m0\.avro$")
    store.layers.append(Fault(manifests, answer(s3_error(403, "AccessDenied")), times=1))

    assert "-m0.avro" in icefold.error_line(f"CALL system.remove_orphan_files('{table}')")
    assert rest.objects(table) == files
