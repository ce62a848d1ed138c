// One table. It is read on arrival, when other keys are chosen, and when one of its runs ends.

import * as api from "./api.js";
import { careSwitch } from "./care-switch.js";
import { h, show } from "./dom.js";
import { bytes, count } from "./format.js";
import { dueList, failure, healthScore, rowCount } from "./health.js";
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
import { workloadPanel } from "./workload-panel.js";

export function tablePage({ parameters, readOnly, signal }) {
  const name = parameters.get("name") ?? "";
  let keys = { x: parameters.get("x"), y: parameters.get("y") };
  let details = null;
  let latestRequest = 0;
  let finishedRuns = null;
  let hasFailed = false;

  const runs = runsList({ table: name, readOnly, signal, onRuns });
  const optimize = optimizePanel({
    table: name,
    readOnly,
    onStarted: runs.refresh,
    onCancel: runs.cancel,
  });
  const layout = layoutPanel(onKeys, optimize.element);
  const workload = workloadPanel(name, signal);
  const care = careSwitch({ readOnly, onChanged: load });
  const toEditor = (sql) => button("SQL", () => openInEditor(sql), "small");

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
        view(({ table }) => dueList(table) && card("Due", dueList(table, toEditor))),
        card("File sizes", view(fileSizes)),
        card(
          "Suggested keys",
          view((d) => suggestion(d, { readOnly, onKeys })),
        ),
      ),
    ),
    workload.element,
    card("Runs", runs.element),
    h(
      "div",
      { class: "columns" },
      card("Schema", view(schemaList)),
      card("Properties", view(propertyList)),
    ),
    card("Snapshots", view(snapshotList)),
  );

  async function load({ isForKeys = false } = {}) {
    const request = ++latestRequest;
    body.ariaBusy = "true";
    const answer = await api.get("table", { name, ...keys }, signal).catch((error) => error);
    if (request !== latestRequest) return;
    body.ariaBusy = null;
    hasFailed = answer instanceof Error;
    if (hasFailed && answer.kind === "not-found" && (keys.x || keys.y)) {
      // A key may have been renamed or dropped since it was chosen.
      keys = {};
      optimize.forgetKeys();
      history.replaceState(null, "", tableAddress(name));
      return load();
    }
    if (hasFailed) {
      // The figures of a table that is gone must not pass for current ones.
      if (answer.kind === "not-found") body.hidden = actions.hidden = subtitle.hidden = true;
      return show(problem, errorBanner(answer));
    }

    // Choosing other keys changes nothing that the workload depends on.
    const version = (d) => d && JSON.stringify([d.table_uuid, d.snapshots, d.properties]);
    if (version(answer) !== version(details) || !isForKeys) workload.load();
    const isFirst = details === null;
    details = answer;
    show(problem);
    views.forEach((draw) => draw());
    layout.update(details);
    optimize.updateTable(details);
    if (isFirst && keys.x && details.plot) optimize.chooseKeys(details.plot);
    care.update(details);
    body.hidden = actions.hidden = subtitle.hidden = false;
  }

  function onKeys({ x, y }) {
    // One suggested key is plotted against a key that is there already.
    keys = { x, y: y ?? [details.plot?.y, details.plot?.x].find((key) => key && key !== x) ?? x };
    optimize.chooseKeys(keys);
    history.replaceState(null, "", tableAddress(name, keys));
    load({ isForKeys: true });
  }

  function onRuns(list, { askedAt, uuid }) {
    optimize.updateRuns(list, askedAt);
    const finished = list
      .filter((run) => !isRunning(run))
      .map((run) => run.id)
      .join();
    // The table may have been dropped or made anew, or a failure may be over.
    const isOutdated = uuid === null ? !hasFailed : hasFailed || uuid !== details?.table_uuid;
    if (finishedRuns !== null && (finished !== finishedRuns || isOutdated)) load();
    finishedRuns = finished;
  }

  const subtitle = view(traits, "row traits");
  const actions = h(
    "div",
    { class: "row" },
    care.element,
    button("Query", () => openInEditor(`SELECT * FROM ${name} LIMIT 100`)),
  );
  api.session.addEventListener("reachable", () => load(), { signal });
  load();
  const head = pageHead(
    name,
    subtitle,
    actions,
    button("Refresh", () => load()),
  );
  return h("div", { class: "page table-page" }, head, problem, care.problem, body);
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
        ["Rows", rowCount(f), f.rows_at_most && "before some deletes"],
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
