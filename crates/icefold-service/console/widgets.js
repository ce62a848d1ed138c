// The small parts that pages share.

import { h } from "./dom.js";
import { fromNow } from "./format.js";

const STATE_TONES = { running: "info", succeeded: "good", failed: "bad" };

export function pageHead(title, subtitle, ...actions) {
  return h(
    "div",
    { class: "page-head" },
    h("div", {}, h("h1", {}, title), subtitle),
    h("div", { class: "row" }, actions),
  );
}

export function card(title, ...children) {
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), children);
}

export function button(label, onclick, style = null) {
  return h("button", { type: "button", class: style, onclick }, label);
}

export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/** `tone` is good, warn, bad or info; without one the badge is grey. */
export function badge(text, tone = "") {
  return h("span", { class: `badge ${tone}` }, text);
}

export function stateBadge(state) {
  return badge(state, STATE_TONES[state]);
}

export function banner(tone, ...children) {
  return h("div", { class: `banner ${tone}`, role: tone.startsWith("bad") && "alert" }, children);
}

/** One of an outage is taken away when the server answers again. */
export function errorBanner(error) {
  return banner(error.status === 0 ? "bad outage" : "bad", error.message);
}

export function empty(title, ...hint) {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, hint));
}

export function loading() {
  return h("div", { class: "empty loading", role: "status" }, spinner(), "Loading…");
}

export function spinner() {
  return h("span", { class: "spinner", "aria-hidden": "true" });
}

export function muted(...children) {
  return h("span", { class: "muted" }, children);
}

export function when(time) {
  return h("time", { datetime: time, title: time }, fromNow(time));
}

/** A bar filled to `share`, for the eye only: the figure must stand beside it. */
export function bar(share, tone = "info") {
  const fill = h("span", {});
  fill.style.width = `${share * 100}%`;
  return h("span", { class: `bar ${tone}`, "aria-hidden": "true" }, fill);
}

/** A row of large figures, each `[label, value, note]`. */
export function figures(...entries) {
  const figure = ([label, value, note]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, value, note && h("small", {}, note)));
  return h("dl", { class: "figures" }, entries.map(figure));
}
