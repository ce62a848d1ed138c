// A text area with line numbers. Its text survives a reload.

import { h, show } from "./dom.js";

const DRAFT = "icefold.sql";

export function sqlEditor(onRun) {
  const numbers = h("pre", { "aria-hidden": "true" });
  const input = h("textarea", {
    "aria-label": "SQL",
    placeholder: "SELECT * FROM db.events LIMIT 100",
    rows: 8,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    "data-focus": true,
    oninput: changed,
    onscroll: () => (numbers.scrollTop = input.scrollTop),
    onkeydown(event) {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) onRun();
    },
  });

  function changed() {
    show(
      numbers,
      input.value
        .split("\n")
        .map((_, i) => i + 1)
        .join("\n"),
    );
    try {
      sessionStorage.setItem(DRAFT, input.value);
    } catch {
      // A text past the storage quota can still be edited.
    }
  }

  function setText(text) {
    input.focus();
    input.select();
    // Only text that goes in as if typed can be undone.
    const typed =
      input === document.activeElement && document.execCommand("insertText", false, text);
    if (!typed) input.value = text;
    changed();
  }

  /** Both count from 1, and columns count characters, as the server does. */
  function goTo(line, column) {
    const lines = input.value.split("\n");
    const above = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const offset = above + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
    input.setSelectionRange(offset, offset);
    input.focus();
  }

  setText(sessionStorage.getItem(DRAFT) ?? "");
  const element = h("div", { class: "editor" }, numbers, input);
  return { element, text: () => input.value, setText, goTo };
}
