"""A table that Icefold cannot rewrite correctly is refused by name, with nothing written."""

import pytest

from harness import clause, local
from samples import points


@pytest.fixture
def assert_refused(icefold, warehouse):
    def check(name, reason):
        before = warehouse.metadata_location(name), warehouse.stored(name)
        for strategy in ("BINPACK", "ZORDER"):
            message = icefold.error(f"OPTIMIZE {name} FULL {clause(strategy, 'id')}")
            assert reason in message.lower()
            assert (warehouse.metadata_location(name), warehouse.stored(name)) == before

    return check


def use_unknown_transform(metadata):
    field = {"source-id": 1, "field-id": 1000, "name": "cell", "transform": "geohash[4]"}
    metadata["partition-specs"].append({"spec-id": 1, "fields": [field]})
    metadata.update({"default-spec-id": 1, "last-partition-id": 1000})


@pytest.mark.parametrize(
    ("reason", "edit"),
    [
        ("version 4", lambda metadata: metadata.update({"format-version": 4})),
        ("encrypt", lambda metadata: metadata["properties"].update({"encryption.key-id": "k1"})),
        ("transform", use_unknown_transform),
    ],
    ids=["format version 4", "encryption", "unknown transform"],
)
def test_metadata_from_the_future(reason, edit, assert_refused, warehouse):
    name = warehouse.create(points(20), files=2)
    warehouse.edit_metadata(name, edit)
    assert_refused(name, reason)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"format-version": 2, "loca', "it is not valid JSON"),
        ("{}", "it has no format-version"),
        ('{"format-version": 2}', "it is not valid table metadata"),
    ],
)
def test_a_damaged_metadata_file_is_named(text, reason, icefold, warehouse):
    name = warehouse.create(points(20), files=2)
    file = warehouse.metadata_location(name)
    local(file).write_text(text)

    for sql in (f"OPTIMIZE {name}", f"CALL system.register_table('db.again', '{file}')"):
        assert f"metadata file {file}: {reason}" in icefold.error(sql)


def test_an_unknown_transform_in_an_older_spec(assert_refused, icefold, warehouse):
    def retire_spec(metadata):
        metadata["partition-specs"][0]["fields"][0]["transform"] = "geohash[4]"
        metadata["partition-specs"].append({"spec-id": 1, "fields": []})
        metadata["default-spec-id"] = 1

    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} PARTITIONED BY (id) AS SELECT value AS id FROM range(3)")
    warehouse.edit_metadata(name, retire_spec)
    assert_refused(name, "some chosen files")
    assert icefold.select(f"SELECT id FROM {name} WHERE id = 1") == [{"id": 1}]
