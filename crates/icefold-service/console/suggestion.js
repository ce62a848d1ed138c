// The clustering keys that the table's queries call for.

import { h } from "./dom.js";
import { percent, plural } from "./format.js";
import { openInEditor } from "./sql-page.js";
import { bar, button, muted } from "./widgets.js";

export function suggestion({ table, suggestion: suggested }, { readOnly, onKeys }) {
  if (table.figures?.layout === "CLUSTER BY AUTO") {
    return h("p", { class: "muted" }, "None: CLUSTER BY AUTO goes by the workload.");
  }
  if (!suggested) {
    return h(
      "p",
      { class: "muted" },
      "None for now. Keys are suggested when they would spare the filtered queries that came ",
      "through this server a tenth of the rows they read.",
    );
  }
  const { keys, queries, rows_read_share, predicted_rows_read_share, statement } = suggested;
  const share = (label, value, tone) =>
    h("div", { class: "share" }, muted(label), h("b", {}, percent(value)), bar(value, tone));
  const plot = button("Plot these keys", () => onKeys({ x: keys[0], y: keys[1] }), "small");
  const edit = button("Open in the editor", () => openInEditor(statement), "small");
  edit.disabled = readOnly;

  return h(
    "div",
    { class: "stack" },
    h("pre", { class: "statement" }, statement),
    h(
      "div",
      { class: "reads" },
      share(
        `Rows read by ${plural(queries, "recent query", "recent queries")}`,
        rows_read_share,
        "warn",
      ),
      share("Predicted, once clustered", predicted_rows_read_share, "good"),
    ),
    h("div", { class: "row" }, plot, edit),
  );
}
