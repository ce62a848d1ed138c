// A table's schema, properties and snapshots.

import { h } from "./dom.js";
import { bytes, count } from "./format.js";
import { grid } from "./grid.js";
import { badge, empty, muted, when } from "./widgets.js";

const code = (text) => h("code", {}, text);

export function schemaList({ schema, partitioning }) {
  const columns = [
    { title: "Id", cell: ({ id }) => muted(id), class: "number snug" },
    { title: "Column", cell: ({ name, doc }) => [code(name), doc && h("small", {}, doc)] },
    {
      title: "Type",
      cell: ({ type, required }) => [code(type), required && [" ", badge("required")]],
    },
  ];
  const partitions = partitioning.length
    ? ["Partitioned by ", code(partitioning.join(", "))]
    : "Not partitioned";
  return [h("p", { class: "muted" }, partitions), grid("Schema", columns, schema)];
}

export function propertyList({ properties }) {
  const entries = Object.entries(properties).sort(([a], [b]) => a.localeCompare(b));
  const columns = [
    { title: "Property", cell: ([key]) => code(key), class: "half" },
    {
      title: "Value",
      cell: ([key, value]) => (key === "icefold.workload" ? muted("See Workload") : code(value)),
    },
  ];
  return entries.length ? grid("Properties", columns, entries) : empty("No properties are set");
}

export function snapshotList({ snapshots }) {
  const total =
    (key, format) =>
    ({ summary }) =>
      format(key in summary ? Number(summary[key]) : null);
  const columns = [
    { title: "Snapshot", cell: idCell, class: "snug" },
    { title: "Operation", cell: ({ operation }) => operation, class: "optional" },
    { title: "Data files", cell: change("data-files"), class: "number optional" },
    { title: "Rows", cell: change("records"), class: "number optional" },
    { title: "Rows in files", cell: total("total-records", count), class: "number optional" },
    { title: "Total size", cell: total("total-files-size", bytes), class: "number optional" },
    { title: "Committed", cell: ({ committed_at }) => when(committed_at), class: "number" },
  ];
  return snapshots.length
    ? grid("Snapshots", columns, snapshots)
    : empty("No snapshots", "Nothing has been written to this table.");
}

function idCell({ snapshot_id, is_current }) {
  return [code(snapshot_id), is_current && [" ", badge("current", "info")]];
}

function change(what) {
  return ({ summary }) => {
    const [added, deleted] = [summary[`added-${what}`], summary[`deleted-${what}`]].map(Number);
    const parts = [added > 0 && `+${count(added)}`, deleted > 0 && `−${count(deleted)}`];
    return parts.filter(Boolean).join(" ") || muted("–");
  };
}
