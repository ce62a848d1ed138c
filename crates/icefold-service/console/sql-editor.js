// A text area with line numbers. Its text survives a reload.

import { h, show } from "./dom.js";

const DRAFT = "icefold.sql";

export function sqlEditor(onRun, onSelection) {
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
    onselectionchange: () => onSelection(),
    onselect: () => onSelection(),
    onkeyup: () => onSelection(),
    onpointerup: () => setTimeout(onSelection),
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

  /** Adds `text` after the draft, and selects it, so that it alone is what runs next. */
  function add(given) {
    const text = given.replace(/\r\n?/g, "\n").trimEnd();
    const draft = input.value.trimEnd();
    // On a line of its own, a semicolon also ends a statement whose last line has a comment.
    const isEnded = /(^|\n)((?!--).)*;$/.test(draft);
    const gap = !draft ? "" : isEnded ? "\n\n" : /--.*$/.test(draft) ? "\n;\n\n" : ";\n\n";
    if (draft !== text && !draft.endsWith(`\n\n${text}`)) {
      input.focus();
      input.setSelectionRange(draft.length, input.value.length);
      // Only text that goes in as if typed can be undone.
      const typed =
        input === document.activeElement && document.execCommand("insertText", false, gap + text);
      if (!typed) input.value = draft + gap + text;
    }
    const end = input.value.trimEnd().length;
    input.setSelectionRange(draft && draft !== text ? end - text.length : end, end);
    input.scrollTop = input.scrollHeight;
    changed();
  }

  /** The selection, or else everything. What comes before it is blanked, so that places stay true. */
  function textToRun() {
    const { value, selectionStart, selectionEnd } = input;
    if (!isPartial()) return value;
    const before = value.slice(0, selectionStart).replace(/[^\n]/gu, " ");
    return before + value.slice(selectionStart, selectionEnd);
  }

  /** A selection of nothing but white space runs nothing, and never the whole. */
  function isPartial() {
    return input.selectionStart < input.selectionEnd;
  }

  /** Both count from 1, and columns count characters, as the server does. */
  function goTo(line, column) {
    const lines = input.value.split("\n");
    const above = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const offset = above + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
    input.setSelectionRange(offset, offset);
    input.focus();
  }

  input.value = sessionStorage.getItem(DRAFT) ?? "";
  changed();
  const element = h("div", { class: "editor" }, numbers, input);
  return { element, textToRun, isPartial, add, goTo };
}
