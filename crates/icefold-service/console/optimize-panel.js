// The Optimize button, and the progress and outcome of the run that it starts.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { bytes, duration, plural } from "./format.js";
import { isRunning, runProgress } from "./runs-list.js";
import { banner, button, errorBanner } from "./widgets.js";

export function optimizePanel({ table, readOnly, onStarted, onCancel }) {
  const choices = [
    choice("", "The table's default"),
    choice("zorder", "Z-order"),
    choice("hilbert", "Hilbert curve"),
  ];
  const [standard, ...curves] = choices;
  const strategies = h(
    "fieldset",
    { disabled: readOnly },
    h("legend", {}, "Rewrite by"),
    choices.map(({ element }) => element),
  );
  const submit = h("button", { class: "primary", disabled: readOnly }, "Optimize");
  const cancel = button("Cancel", () => onCancel(running));
  const progress = h("div", { class: "grow" });
  const outcome = h("div", { role: "status" }, readOnly && banner("", "This server is read-only."));
  let keys = [];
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
  }

  function updateTable({ table: { figures }, plot }) {
    show(standard.detail, figures?.layout);
    updateKeys(plot);
  }

  function updateKeys(plot) {
    keys = plot ? [...new Set([plot.x, plot.y])] : [];
    for (const { element, detail } of curves) {
      element.hidden = !plot;
      show(detail, `on ${keys.join(", ")}`);
    }
    if (!plot) standard.input.checked = true;
  }

  function updateRuns(runs) {
    if (running) {
      // An answer that was on its way when the run began does not have it yet.
      running = runs.find(({ id }) => id === running.id) ?? running;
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
    h("div", { class: "row" }, submit, cancel, progress),
    outcome,
  );
  return { element, updateTable, updateKeys, updateRuns };
}

function choice(value, label) {
  const input = h("input", { type: "radio", name: "curve", value, checked: value === "" });
  const detail = h("small", {});
  const element = h("label", { class: "choice" }, input, h("span", {}, label, " ", detail));
  return { element, input, detail };
}

function describe({ state, note, files_removed, files_added, bytes_rewritten, elapsed_ms }) {
  if (state === "failed") return banner("bad", note ?? "The run failed.");
  if (state === "cancelled") return banner("", "The run was cancelled.");
  if (!files_removed && !files_added) return banner("", note ?? "There was nothing to rewrite.");
  return banner(
    "good",
    `Rewrote ${plural(files_removed, "file")} (${bytes(bytes_rewritten)}) `,
    `as ${plural(files_added, "file")} in ${duration(elapsed_ms)}.`,
  );
}
