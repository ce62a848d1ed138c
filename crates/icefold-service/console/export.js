// A result as text for a spreadsheet or a program: copied as TSV, and downloaded as CSV or JSON.

import { h } from "./dom.js";

const NUMERIC = /^(u?int\d*|integer|(big|small|tiny)int|long|float\d*|double|decimal\d*)\b/i;
/** What a spreadsheet would run as a formula, also in full-width forms and after white space. */
const FORMULA = /^\s*[=+\-@＝＋－＠]|^[\t\r\n]/;
/** The words of dates and times. */
const TIME_WORDS = /(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|[ap]m/gi;

/** Whether it would turn `text` into a number, a time or a truth value, and lose zeros or digits. */
function isConverted(text) {
  const isNumberLike = /^[\d\s.,:/%()$€£+etz-]+$/i.test(text.replace(TIME_WORDS, ""));
  return (isNumberLike && /\d/.test(text)) || /^(true|false)$/i.test(text.trim());
}

const EXACT_DIGITS = 15;

export const isNumeric = (type) => NUMERIC.test(type);

/** A leading apostrophe is how a spreadsheet is told that a cell is text. */
function asText(value, type) {
  const text = String(value);
  const isNumber = isNumeric(type) && /^-?[\d.]+(e[+-]?\d+)?$/i.test(text);
  const digits = text.replace(/^[-0.]+|\.0*$|(?<=\.\d*)0+$/g, "").replace(".", "").length;
  const isAtRisk = isNumber
    ? !/^(float|double)/.test(type) && digits > EXACT_DIGITS
    : FORMULA.test(text) || text.startsWith("'") || (type === "string" && isConverted(text));
  return isAtRisk ? `'${text}` : text;
}

/** A null is nothing at all, and an empty string is `""`. */
function delimited({ columns, rows }, separator) {
  const cell = (value, type) => {
    if (value === null) return "";
    const text = asText(value, type);
    // Any separator that a spreadsheet may go by could start a new cell, and that a formula.
    return text === "" || /["\r\n\t,;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const header = columns.map(({ name }) => cell(name, "name"));
  const body = rows.map((row) => row.map((value, i) => cell(value, columns[i].type)));
  return [header, ...body].map((cells) => `${cells.join(separator)}\r\n`).join("");
}

export async function copy(result) {
  const text = delimited(result, "\t");
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Over plain HTTP beyond localhost there is only the old way.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!isCopied) throw new Error("the browser refused");
}

/** Excel reads a file as UTF-8 only if it has a byte order mark. */
export function downloadCsv(result) {
  save(result, "csv", "text/csv", `\uFEFF${delimited(result, ",")}`);
}

/** Every value as the server gave it. Columns may share a name, so rows are arrays. */
export function downloadJson(result) {
  const { columns, rows, truncated } = result;
  save(result, "json", "application/json", JSON.stringify({ columns, rows, truncated }));
}

function save({ rows, truncated }, extension, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  const name = truncated ? `result-first-${rows.length}-rows` : "result";
  h("a", { href, download: `${name}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
