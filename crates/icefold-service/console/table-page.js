// One table. It is read on arrival, when other keys are chosen, and when one of its runs ends.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { bytes, count, roughCount } from "./format.js";
import { dueList, failure, healthScore } from "./health.js";
import { histogram } from "./histogram.js";
import { layoutPanel } from "./layout-panel.js";
import { optimizePanel } from "./optimize-panel.js";
import { tableAddress } from "./routes.js";
import { isRunning, runsList } from "./runs-list.js";
import { openInEditor } from "./sql-page.js";
import { suggestion } from "./suggestion.js";
import { propertyList, schemaList, snapshotList } from "./table-metadata.js";
import {
  badge,
  banner,
  button,
  card,
  empty,
  errorBanner,
  figures,
  loading,
  pageHead,
} from "./widgets.js";

export function tablePage({ parameters, readOnly, signal }) {
  const name = parameters.get("name") ?? "";
  let keys = { x: parameters.get("x"), y: parameters.get("y") };
  let details = null;
  let latestRequest = 0;
  let finishedRuns = null;

  const runs = runsList({ table: name, readOnly, signal, onRuns });
  const optimize = optimizePanel({
    table: name,
    readOnly,
    onStarted: runs.refresh,
    onCancel: runs.cancel,
  });
  const layout = layoutPanel(onKeys, optimize.element);

  const views = [];
  /** An element that is drawn from the table's details. */
  function view(render, style = null) {
    const element = h("div", { class: style });
    views.push(() => show(element, render(details)));
    return element;
  }

  const problem = h("div", {}, loading());
  const body = h(
    "div",
    { class: "page", hidden: true },
    view(overview, "page"),
    h(
      "div",
      { class: "columns wide-first" },
      layout.element,
      h(
        "div",
        { class: "page" },
        view(({ table }) => table.due.length > 0 && card("Due", dueList(table))),
        card("File sizes", view(fileSizes)),
        card(
          "Suggested keys",
          view((d) => suggestion(d.suggestion, { readOnly, onKeys })),
        ),
      ),
    ),
    card("Runs", runs.element),
    h(
      "div",
      { class: "columns" },
      card("Schema", view(schemaList)),
      card("Properties", view(propertyList)),
    ),
    card("Snapshots", view(snapshotList)),
  );

  async function load() {
    const request = ++latestRequest;
    body.ariaBusy = "true";
    const answer = await api.get("table", { name, ...keys }, signal).catch((error) => error);
    if (request !== latestRequest) return;
    body.ariaBusy = null;
    if (answer instanceof Error) return show(problem, errorBanner(answer));

    details = answer;
    show(problem);
    views.forEach((draw) => draw());
    layout.update(details);
    optimize.updateTable(details);
    body.hidden = false;
  }

  function onKeys({ x, y }) {
    // One suggested key is plotted against a key that is there already.
    keys = { x, y: y ?? [details.plot?.y, details.plot?.x].find((key) => key && key !== x) ?? x };
    optimize.updateKeys(keys);
    history.replaceState(null, "", tableAddress(name, keys));
    load();
  }

  function onRuns(list) {
    optimize.updateRuns(list);
    const finished = list
      .filter((run) => !isRunning(run))
      .map((run) => run.id)
      .join();
    if (finishedRuns !== null && finished !== finishedRuns) load();
    finishedRuns = finished;
  }

  load();
  const head = pageHead(
    name,
    view(traits, "row traits"),
    button("Query", () => openInEditor(`SELECT * FROM ${name} LIMIT 100`)),
    button("Refresh", load),
  );
  return h("div", { class: "page table-page" }, head, problem, body);
}

function traits({ table }) {
  return [
    table.auto_optimize ? badge("optimized automatically", "good") : badge("optimized manually"),
    table.figures && h("code", { class: "muted" }, table.figures.layout),
  ];
}

function overview({ table }) {
  const f = table.figures;
  return [
    f &&
      figures(
        ["Health", healthScore(table), table.due.length ? "work is due" : "nothing is due"],
        ["Rows", roughCount(f.rows)],
        ["Size", bytes(f.bytes)],
        ["Data files", count(f.data_files), `${count(f.small_files)} small`],
        ["Delete files", count(f.delete_files)],
        ["Manifests", count(f.manifests)],
        ["Snapshots", count(f.snapshots)],
      ),
    table.error !== null && banner("bad", failure(table)),
  ];
}

function fileSizes({ table, file_sizes }) {
  return file_sizes.some((bucket) => bucket.files > 0)
    ? histogram(file_sizes, table.figures?.target_file_size)
    : empty("No data files");
}
