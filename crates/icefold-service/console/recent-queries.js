// The latest statements that came through either port.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { count, duration } from "./format.js";
import { liveGrid } from "./grid.js";
import { card, empty, errorBanner, muted, stateBadge, when } from "./widgets.js";

const SHOWN = 30;

const NOT_WHOLE = "Masked, shortened or from an older release, and so not safe to run again";

/** `onPick` hears the script that runs a clicked statement again, in its namespace and with its settings. */
export function recentQueries(onPick) {
  const statementCell = ({ sql, recall, state, error }) => [
    recall
      ? h(
          "button",
          {
            type: "button",
            class: "recall",
            title: "Add to the editor",
            onclick: () => onPick(recall),
          },
          sql,
        )
      : h("span", { class: "recall-off", title: NOT_WHOLE }, sql),
    state === "failed" && h("small", { class: "bad-text" }, error),
  ];
  const columns = [
    { title: "State", cell: (query) => stateBadge(query.state), class: "snug" },
    { title: "Statement", cell: statementCell },
    { title: "From", cell: (query) => muted(query.source), class: "snug optional" },
    { title: "Rows", cell: rowsCell, class: "number optional" },
    { title: "Files skipped", cell: skippedCell, class: "number optional" },
    { title: "Took", cell: (query) => duration(query.elapsed_ms), class: "number optional" },
    { title: "Started", cell: (query) => when(query.started_at), class: "number optional" },
  ];
  const list = liveGrid("Recent queries", columns, (query) => query.id);
  const problem = h("div", {});

  const label = "Search recent queries";
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, oninput: refresh });

  async function refresh() {
    const search = input.value;
    try {
      const { queries } = await api.get("queries", { limit: SHOWN, search });
      if (search !== input.value) return;
      show(problem);
      const none = empty("No queries yet", "Those of PostgreSQL clients appear here too.");
      list.update(queries, search ? empty("No query has this text") : none);
    } catch (error) {
      show(problem, errorBanner(error));
      list.stopLoading();
    }
  }

  return { element: card("Recent queries", h("div", { class: "search" }, input), problem, list.element), refresh };
}

/** A client that took only the first rows never learned how many there were. */
function rowsCell({ rows, truncated, state }) {
  if (state !== "succeeded") return muted("–");
  return truncated ? `first ${count(rows)}` : count(rows);
}

function skippedCell({ files_read, files_skipped }) {
  const files = files_read + files_skipped;
  return files ? `${count(files_skipped)} of ${count(files)}` : muted("–");
}
