// The Optimize button, and the progress and outcome of the run that it starts.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { bytes, duration, plural } from "./format.js";
import { isRunning, runProgress } from "./runs-list.js";
import { banner, button, errorBanner } from "./widgets.js";

export function optimizePanel({ table, readOnly, onStarted, onCancel }) {
  const choices = [
    choice("", "What is due, by the table's own layout"),
    choice("zorder", "Z-order"),
    choice("hilbert", "Hilbert curve"),
  ];
  const [standard, ...curves] = choices;
  const strategies = h(
    "fieldset",
    { disabled: readOnly, onchange: draw },
    h("legend", {}, "Rewrite by"),
    choices.map(({ element }) => element),
  );
  const submit = h("button", { class: "primary", disabled: readOnly }, "Optimize");
  const cancel = button("Cancel", () => onCancel(running));
  const progress = h("div", { class: "grow" });
  const outcome = h("div", { role: "status" }, readOnly && banner("", "This server is read-only."));
  const warning = h("div", {});
  let keys = [];
  let summary = null;
  let uuid = null;
  let startedAt = 0;
  let starting = false;
  /** The table's run under way, whoever started it. */
  let running = null;

  async function onsubmit(event) {
    event.preventDefault();
    if (starting || running) return;
    const curve = choices.find(({ input }) => input.checked).input.value;
    starting = true;
    show(outcome);
    draw();
    try {
      const { run } = await api.post("optimize", curve ? { table, keys, curve } : { table });
      running = run;
      startedAt = performance.now();
      onStarted();
    } catch (error) {
      show(outcome, errorBanner(error));
    }
    starting = false;
    draw();
  }

  function draw() {
    // Unlike `disabled`, this leaves the focus on the button.
    submit.ariaDisabled = starting || running ? "true" : null;
    cancel.hidden = !running;
    show(progress, running && runProgress(running));
    show(warning, !standard.input.checked && undoing(summary, chosenLayout()));
  }

  function chosenLayout() {
    return `${curves[0].input.checked ? "ZORDER" : "HILBERT"} BY ${keys.join(", ")}`;
  }

  function updateTable({ table, table_uuid, plot }) {
    // What was done to a table says nothing of a new one of its name.
    if (uuid !== null && uuid !== table_uuid && !readOnly) show(outcome);
    uuid = table_uuid;
    summary = table;
    show(standard.detail, table.figures?.layout);
    updateKeys(plot);
  }

  /** Whoever picks the keys of the plot and presses Optimize means those keys. */
  function chooseKeys(plot) {
    if (standard.input.checked) curves[0].input.checked = true;
    updateKeys(plot);
  }

  /** The keys that take their place are not the ones that were chosen. */
  function forgetKeys() {
    standard.input.checked = true;
  }

  function updateKeys(plot) {
    keys = plot ? [...new Set([plot.x, plot.y])] : [];
    for (const { element, detail } of curves) {
      element.hidden = !plot;
      show(detail, `on ${keys.join(", ")}`);
    }
    if (!plot) standard.input.checked = true;
    draw();
  }

  function updateRuns(runs, askedAt) {
    // An answer that was on its way when the run began does not have it yet.
    if (askedAt < startedAt) return;
    if (running) {
      running = runs.find(({ id }) => id === running.id) ?? { state: "lost" };
      if (!isRunning(running)) show(outcome, describe(running));
    }
    if (!running || !isRunning(running)) running = runs.find(isRunning) ?? null;
    draw();
  }

  draw();
  const element = h(
    "form",
    { class: "stack optimize", onsubmit },
    strategies,
    warning,
    h("div", { class: "row" }, submit, cancel, progress),
    outcome,
  );
  return { element, updateTable, chooseKeys, forgetKeys, updateRuns };
}

/** Says so if the table's own layout will take the place of the one that is chosen. */
function undoing(table, chosen) {
  const own = table?.figures?.layout ?? "BINPACK";
  if (!table?.auto_optimize || own === "BINPACK" || own === chosen) return null;
  return banner(
    "warn",
    `Automatic care goes by the table's own layout, ${own}, and may undo this. `,
    "Switch it off, or change the table's keys with ALTER TABLE … CLUSTER BY.",
  );
}

function choice(value, label) {
  const input = h("input", { type: "radio", name: "curve", value, checked: value === "" });
  const detail = h("small", {});
  const element = h("label", { class: "choice" }, input, h("span", {}, label, " ", detail));
  return { element, input, detail };
}

function describe({ state, note, files_removed, files_added, bytes_rewritten, elapsed_ms }) {
  if (state === "failed") return banner("bad", note ?? "The run failed.");
  if (state === "lost") {
    return banner(
      "warn",
      "The server stopped during the run. It either committed whole or changed nothing; ",
      "the snapshots below say which.",
    );
  }
  if (state === "cancelled") return banner("", "The run was cancelled.", note && ` (${note})`);
  if (!files_removed && !files_added) return banner("", note ?? "There was nothing to rewrite.");
  return banner(
    "good",
    `Rewrote ${plural(files_removed, "file")} (${bytes(bytes_rewritten)}) `,
    `as ${plural(files_added, "file")} in ${duration(elapsed_ms)}.`,
    note && ` (${note})`,
  );
}
