// Runs and cancels SQL. The editor is made once, so a query goes on while other pages are shown.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { count, duration } from "./format.js";
import { poll } from "./poll.js";
import { recentQueries } from "./recent-queries.js";
import { sqlEditor } from "./sql-editor.js";
import { resultCard, scriptOutcome, sqlError } from "./sql-results.js";
import { banner, button, errorBanner, muted, pageHead, spinner } from "./widgets.js";

const RUN_KEYS = /Mac|iPhone|iPad/.test(navigator.userAgent) ? "⌘ Enter" : "Ctrl Enter";

const REPEAT_MS = 500;

let shared = null;
const workbench = () => (shared ??= newWorkbench());

export function sqlPage({ readOnly, signal }) {
  const { elements, recent } = workbench();
  poll(signal, () => recent.refresh().then(() => 5000));
  const subtitle = h(
    "p",
    { class: "muted" },
    "Separate statements with semicolons. Each run is a new session.",
    readOnly && " This server is read-only, and refuses statements that write.",
  );
  return h("div", { class: "page" }, pageHead("SQL", subtitle), elements);
}

/** Goes to the editor with `sql` after the draft, and leaves running it to the user. */
export function openInEditor(sql) {
  workbench().add(sql);
  location.hash = "#/sql";
}

function newWorkbench() {
  const editor = sqlEditor(run, draw);
  const recent = recentQueries(add);
  const runButton = button("Run", run, "primary");
  const cancelButton = button("Cancel", cancel);
  const rowLimit = h(
    "select",
    { "aria-label": "Most rows" },
    [1000, 10_000].map((value) => h("option", { value }, `${count(value)} rows`)),
  );
  const activity = h("span", { class: "row" });
  const announcement = h("span", { class: "unseen", role: "status" });
  const output = h("div", { class: "page" });
  /** The request under way. */
  let query = null;
  /** The one before it. */
  let last = null;

  function add(sql) {
    editor.add(sql);
    draw();
  }

  async function run(event) {
    const sql = editor.textToRun();
    // A quick statement is done before the second half of a double click.
    const isRepeat =
      event?.detail > 1 || (last?.sql === sql && performance.now() - last.started < REPEAT_MS);
    if (query || isRepeat || !sql.trim()) return;
    last = { sql, started: performance.now() };
    query = { id: randomId(), started: performance.now(), cancelling: false };
    const clock = setInterval(draw, 200);
    show(announcement);
    output.replaceChildren();
    draw();
    try {
      const max_rows = Number(rowLimit.value);
      const { results } = await api.post("sql", { sql, id: query.id, once: true, max_rows });
      show(
        output,
        results.length ? results.map(resultCard) : banner("", "There was no statement."),
      );
      show(announcement, "Finished");
    } catch (error) {
      const cancelled = error.kind === "cancelled";
      show(
        output,
        cancelled ? banner("", "The query was cancelled.") : sqlError(error, sql, editor.goTo),
        scriptOutcome(error),
        error.results?.map(resultCard),
      );
      show(announcement, cancelled && "Cancelled");
    }
    clearInterval(clock);
    query = null;
    if (document.activeElement === cancelButton) runButton.focus();
    draw();
    recent.refresh();
  }

  async function cancel() {
    const target = query;
    if (target.cancelling) return;
    target.cancelling = true;
    draw();
    try {
      // The request to cancel can overtake the query.
      while (query === target && !(await api.post("cancel", { id: target.id })).cancelled) {
        await new Promise((resolve) => setTimeout(resolve, 200));
      }
    } catch (error) {
      target.cancelling = false;
      if (query === target) show(output, errorBanner({ ...error, message: `Could not cancel: ${error.message}` }));
    }
  }

  function draw() {
    // Unlike `disabled`, this leaves the focus on the button.
    runButton.ariaDisabled = query ? "true" : null;
    show(runButton, editor.isPartial() ? "Run selection" : "Run");
    cancelButton.hidden = !query;
    busy.hidden = !query;
    if (!query) return show(activity, h("kbd", {}, RUN_KEYS));
    const elapsed = duration(performance.now() - query.started);
    show(activity, muted(query.cancelling ? "Cancelling…" : `Running for ${elapsed}`));
  }

  const busy = spinner();
  const toolbar = h("div", { class: "row" }, runButton, cancelButton, rowLimit, busy, activity, announcement);
  draw();
  const elements = [
    h("div", { class: "card stack" }, editor.element, toolbar),
    output,
    recent.element,
  ];
  return { elements, add, recent };
}

/** `crypto.randomUUID` is missing over plain HTTP, except on localhost. */
function randomId() {
  return `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
}
