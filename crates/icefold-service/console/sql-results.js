// What statements return: rows, or an error and where it is.

import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { grid } from "./grid.js";
import { badge, banner, bar, button, muted } from "./widgets.js";

const NUMERIC = /^(u?int\d*|integer|(big|small|tiny)int|long|float\d*|double|decimal\d*)\b/i;

export function resultCard(result, index, results) {
  const { columns, rows, truncated, elapsed_ms, notices } = result;
  const title = results.length > 1 ? `Result ${index + 1}` : "Result";
  const head = h(
    "div",
    { class: "row result-head" },
    h("h2", {}, title),
    muted(columns.length ? plural(rows.length, "row") : "Done", ` in ${duration(elapsed_ms)}`),
    truncated && badge("more rows were left out", "warn"),
    skipping(result),
  );
  return h(
    "section",
    { class: "card result", "aria-label": title },
    head,
    notices.map((notice) => banner("info", notice)),
    columns.length > 0 && grid(title, columns.map(gridColumn), rows),
  );
}

function skipping({ files_read, files_skipped }) {
  const files = files_read + files_skipped;
  if (!files) return null;
  const text = `${plural(files_read, "file")} read, ${count(files_skipped)} skipped`;
  return h("span", { class: "skipping" }, bar(files_read / files), text);
}

function gridColumn({ name, type }, i) {
  return {
    title: [name, h("small", {}, type)],
    cell: (row) => (row[i] === null ? h("i", { class: "muted" }, "NULL") : String(row[i])),
    class: NUMERIC.test(type) && "number",
  };
}

/** `goTo` moves the editor's caret. */
export function sqlError({ message, line, column }, sql, goTo) {
  const source = line && sql.split("\n")[line - 1];
  if (typeof source !== "string") return banner("bad", message);

  const characters = [...source];
  const at = (column ?? 1) - 1;
  const excerpt = h(
    "pre",
    { class: "statement" },
    characters.slice(Math.max(0, at - 80), at).join(""),
    h("mark", {}, characters[at] ?? " "),
    characters.slice(at + 1, at + 80).join(""),
  );
  const place = button(`Line ${line}, column ${at + 1}`, () => goTo(line, at + 1), "small");
  return banner(
    "bad",
    h("div", { class: "stack" }, h("p", {}, message), excerpt, h("div", {}, place)),
  );
}
