// The plot of a table's files, the choice of its two keys, and what a filter on each reads.

import { boxPlot } from "./box-plot.js";
import { h, show } from "./dom.js";
import { percent, rounded } from "./format.js";
import { bar, card, empty, field, muted } from "./widgets.js";

/** `onKeys` hears the choice of `{x, y}`; `actions` goes under the figures. */
export function layoutPanel(onKeys, actions) {
  const onchange = () => onKeys({ x: x.value, y: y.value });
  const x = h("select", { onchange });
  const y = h("select", { onchange });
  const picture = h("div", {});
  const reads = h("div", { class: "reads" });
  const keys = h("div", { class: "pair" }, field("Key across", x), field("Key upwards", y));
  const side = h("div", { class: "stack" }, keys, reads, actions);
  let previous = null;

  function update({ plot, key_columns }) {
    keys.hidden = !plot;
    for (const [select, key] of [
      [x, plot?.x],
      [y, plot?.y],
    ]) {
      const names = new Set(key ? [...key_columns, key] : []);
      show(
        select,
        [...names].map((name) => h("option", { value: name }, name)),
      );
      select.value = key;
    }
    const comparable = previous?.x === plot?.x && previous?.y === plot?.y;
    picture.replaceChildren(plot ? boxPlot(plot) : nothingToPlot(key_columns));
    show(reads, plot && shares(plot, comparable ? previous : plot));
    previous = plot;
  }

  return { element: card("Layout", h("div", { class: "layout" }, picture, side)), update };
}

function nothingToPlot(columns) {
  const why =
    columns.length < 2
      ? "A plot needs two columns that can be keys."
      : "The table has no data files.";
  return empty("Nothing to plot", why);
}

function shares(plot, before) {
  function figure(name, format) {
    const [now, then] = [format(plot[name]), format(before[name])];
    return h("span", { class: "value" }, now !== then && muted(`${then} → `), h("b", {}, now));
  }
  const share = (key, name) =>
    h("div", { class: "share" }, h("code", {}, key), figure(name, percent), bar(plot[name] ?? 0));

  return [
    h("h3", {}, "Rows that a filter on one value reads"),
    share(plot.x, "x_rows_read_share"),
    plot.y !== plot.x && share(plot.y, "y_rows_read_share"),
    h(
      "div",
      { class: "share" },
      muted("Files that a filter on both reads"),
      figure("depth", rounded),
    ),
  ];
}
