// Turns a table's automatic care on and off.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { errorBanner } from "./widgets.js";

/** `onChanged` is called once the table has been altered, or may have been. */
export function careSwitch({ readOnly, onChanged }) {
  const input = h("input", { type: "checkbox", role: "switch", disabled: true, onchange });
  const problem = h("div", {});
  let name = null;

  async function onchange() {
    const property = `'icefold.auto-optimize' = '${input.checked}'`;
    input.disabled = true;
    show(problem);
    await api
      .post("sql", { sql: `ALTER TABLE ${name} SET TBLPROPERTIES (${property})` })
      .catch((error) => show(problem, errorBanner(error)));
    onChanged();
  }

  /** The name is the server's own, which is quoted as SQL needs it. */
  function update({ table }) {
    name = table.name;
    input.checked = table.auto_optimize;
    input.disabled = readOnly;
  }

  const element = h("label", { class: "choice" }, input, h("span", {}, "Optimize automatically"));
  return { element, problem, update };
}
