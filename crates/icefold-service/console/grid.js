// Tables of data. A column is {title, cell: row => content, class?}; the class "number" aligns it
// right, and "optional" hides it in a narrow window.

import { h, show } from "./dom.js";
import { loading } from "./widgets.js";

export function grid(label, columns, rows) {
  const line = (row) =>
    h(
      "tr",
      {},
      columns.map((c) => h("td", { class: c.class }, c.cell(row))),
    );
  return frame(label, columns, h("tbody", {}, rows.map(line)));
}

/**
 * A table whose rows change, told apart by `key`. An update touches only the cells that differ,
 * so it takes away neither the focus nor a button that is being pressed.
 */
export function liveGrid(label, columns, key) {
  const body = h("tbody", {});
  const table = frame(label, columns, body);
  const element = h("div", {}, loading());
  const newLine = () =>
    h(
      "tr",
      {},
      columns.map((column) => h("td", { class: column.class })),
    );
  let lines = new Map();

  function update(rows, whenEmpty) {
    const before = lines;
    lines = new Map(rows.map((row) => [key(row), before.get(key(row)) ?? newLine()]));
    for (const [id, line] of before) if (!lines.has(id)) line.remove();

    let next = body.firstChild;
    for (const row of rows) {
      const line = lines.get(key(row));
      columns.forEach((column, i) => show(line.cells[i], column.cell(row)));
      if (line === next) next = line.nextSibling;
      else body.insertBefore(line, next);
    }
    show(element, rows.length ? table : whenEmpty);
  }

  /** After a failure, the last rows stay; if there never were any, it stops looking busy. */
  function stopLoading() {
    element.querySelector(".loading")?.remove();
  }

  return { element, update, stopLoading };
}

function frame(label, columns, body) {
  const head = columns.map((c) => h("th", { scope: "col", class: c.class }, c.title));
  const table = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), body);
  return h("div", { class: "grid", tabindex: 0 }, table);
}
