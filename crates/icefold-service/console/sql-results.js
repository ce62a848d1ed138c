// What statements return: rows, or an error and where it is.

import { h } from "./dom.js";
import { copy, downloadCsv, downloadJson, isNumeric } from "./export.js";
import { bytes, count, duration, plural } from "./format.js";
import { grid } from "./grid.js";
import { badge, banner, bar, button, errorBanner, muted } from "./widgets.js";

const LIMITS = {
  max_rows: (value) => `the limit of ${count(value)} rows for a result`,
  request_rows: (value) => `the limit of ${count(value)} rows for all results of a run`,
  request_bytes: (value) => `the limit of ${bytes(value)} for all results of a run`,
};

export function resultCard(result, index, results) {
  const { columns, rows, limit, line, elapsed_ms, notices } = result;
  const title = results.length > 1 ? `Result ${index + 1}` : "Result";
  const size = !limit
    ? plural(rows.length, "row")
    : rows.length
      ? `The first ${plural(rows.length, "row")}`
      : "It has rows, and none is shown. Ran";
  const head = h(
    "div",
    { class: "row result-head" },
    h("h2", {}, title),
    muted(
      results.length > 1 && `line ${line} · `,
      columns.length ? size : "Done",
      ` in ${duration(elapsed_ms)}`,
    ),
    limit && badge(`more rows were left out by ${LIMITS[limit.name](limit.value)}`, "warn"),
    skipping(result),
    rows.length > 0 && exports(result),
  );
  return h(
    "section",
    { class: "card result", "aria-label": title },
    head,
    notices.map((notice) => banner("info", notice)),
    columns.length > 0 && grid(title, columns.map(gridColumn), rows),
  );
}

function exports(result) {
  const outcome = h("span", { class: "muted", role: "status" });
  const copyRows = () =>
    copy(result).then(
      () => (outcome.textContent = `Copied ${plural(result.rows.length, "row")}`),
      (error) => (outcome.textContent = `Could not copy: ${error.message}`),
    );
  return h(
    "span",
    { class: "row exports" },
    outcome,
    button("Copy", copyRows, "small"),
    button("Download CSV", () => downloadCsv(result), "small"),
    button("Download JSON", () => downloadJson(result), "small"),
  );
}

/** What became of a run's statements, given its error. */
export function scriptOutcome({ kind, script, results }) {
  // Without a kind the answer is not the server's own, but a proxy's or none. A browser sends
  // a request again when its answer is lost.
  if (!kind || kind === "repeated") {
    return banner(
      "warn",
      "No answer came, so any of the statements may have run and committed. ",
      "Look at Recent queries and at the tables before running them again.",
    );
  }
  if (!script || script.statements === 1) return null;
  const { statements, completed, begun } = script;
  if (!begun) return banner("", `None of the ${statements} statements was run.`);
  const left = statements - completed - 1;
  const ran =
    completed === 1 ? "Statement 1" : `Statements 1 ${completed === 2 ? "and" : "to"} ${completed}`;
  const ends = { cancelled: "was cancelled", "commit-unknown": "may have committed" };
  const isPartial = results.length > completed;
  return banner(
    completed || isPartial ? "warn" : "",
    completed > 0 && `${ran} ran, and any changes stay committed. `,
    `Statement ${completed + 1} ${ends[kind] ?? "failed"}`,
    isPartial && " after the tables that its result lists",
    left > 0 && `, and the ${left === 1 ? "statement" : `${left} statements`} after it did not run`,
    ".",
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
    class: isNumeric(type) && "number",
  };
}

/** `goTo` moves the editor's caret. */
export function sqlError(error, sql, goTo) {
  const { message, line, column } = error;
  const source = line && sql.split("\n")[line - 1];
  if (typeof source !== "string") return errorBanner(error);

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
