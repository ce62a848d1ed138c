// A list of runs that keeps itself fresh.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { bytes, count, duration, percent } from "./format.js";
import { liveGrid } from "./grid.js";
import { poll } from "./poll.js";
import { tableAddress } from "./routes.js";
import { button, empty, errorBanner, muted, stateBadge, when } from "./widgets.js";

export const isRunning = (run) => run.state === "running";

/** The runs of `table`, or of all tables. `onRuns` hears every answer, and when it was asked for. */
export function runsList({ table, readOnly, signal, onRuns }) {
  const problem = h("div", {});
  const cancelProblem = h("div", {});
  const cancelCell = (run) => isRunning(run) && button("Cancel", () => cancel(run), "small");
  const columns = [
    { title: "State", cell: stateCell, class: "snug" },
    !table && { title: "Table", cell: tableCell, class: "name" },
    { title: "Work", cell: workCell, class: "work" },
    { title: "Files", cell: filesCell, class: "number optional" },
    { title: "Rewritten", cell: bytesCell, class: "number optional" },
    { title: "Took", cell: (run) => duration(run.elapsed_ms), class: "number optional" },
    { title: "Started", cell: (run) => when(run.started_at), class: "number optional" },
    { title: h("span", { class: "unseen" }, "Actions"), cell: cancelCell, class: "snug" },
  ];
  const list = liveGrid("Runs", columns.filter(Boolean), (run) => run.id);

  const refresh = poll(signal, async () => {
    const askedAt = performance.now();
    let runs, table_uuid;
    try {
      ({ runs, table_uuid } = await api.get("runs", { table }, signal));
    } catch (error) {
      show(problem, errorBanner(error));
      list.stopLoading();
      return 5000;
    }
    show(problem);
    list.update(runs, noRuns(readOnly));
    onRuns?.(runs, { askedAt, uuid: table_uuid });
    return runs.some(isRunning) ? 500 : 3000;
  });

  async function cancel({ id }) {
    show(cancelProblem);
    await api.post("cancel", { id }).catch((error) => show(cancelProblem, errorBanner(error)));
    refresh();
  }

  return { element: h("div", {}, problem, cancelProblem, list.element), refresh, cancel };
}

export function runProgress({ progress }) {
  return h(
    "span",
    { class: "progress" },
    h("progress", { value: progress, "aria-label": "Progress" }),
    progress !== null && muted(percent(progress)),
  );
}

function noRuns(readOnly) {
  if (readOnly) return empty("No runs", "A read-only server starts none.");
  return empty("No runs yet", "On a table's page, press Optimize or switch automatic care on.");
}

function stateCell(run) {
  return [stateBadge(run.state), isRunning(run) && runProgress(run)];
}

function tableCell({ table_name }) {
  return h("a", { href: tableAddress(table_name) }, table_name);
}

function workCell(run) {
  const { work, trigger, reason, state, note, started_at, elapsed_ms, files_removed } = run;
  const files = files_removed > 0 && ` · ${filesCell(run)} files`;
  return [
    h("b", {}, work),
    trigger === "auto" && muted(" · automatic"),
    reason && h("small", {}, reason),
    // A narrow window has no room for the columns that say this.
    h("small", { class: "narrow-only" }, when(started_at), ` · ${duration(elapsed_ms)}`, files),
    note && h("small", { class: state === "failed" && "bad-text" }, note),
  ];
}

function filesCell({ files_removed, files_added }) {
  return files_removed || files_added
    ? `${count(files_removed)} → ${count(files_added)}`
    : muted("–");
}

function bytesCell({ bytes_rewritten }) {
  return bytes_rewritten ? bytes(bytes_rewritten) : muted("–");
}
