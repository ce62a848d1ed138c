// Starts the console, and shows the page that the address names.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { currentRoute } from "./routes.js";
import { runsPage } from "./runs-page.js";
import { signInPage } from "./sign-in-page.js";
import { sqlPage } from "./sql-page.js";
import { tablePage } from "./table-page.js";
import { tablesPage } from "./tables-page.js";
import { button, empty, errorBanner, loading } from "./widgets.js";

// A page takes {parameters, readOnly, signal} and returns its element. Leaving aborts `signal`.
const PAGES = new Map([
  ["tables", { section: "#/tables", render: tablesPage }],
  ["table", { section: "#/tables", render: tablePage }],
  ["runs", { section: "#/runs", render: runsPage }],
  ["sql", { section: "#/sql", render: sqlPage }],
]);
const UNKNOWN = {
  render: () => empty("No such page", h("a", { href: "#/tables" }, "See the tables")),
};

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);

/** The server's status, or null when signed out. */
let status = null;
let visit = new AbortController();

function open(render) {
  visit.abort();
  visit = new AbortController();
  byId("sections").hidden = byId("session").hidden = !status;
  main.replaceChildren(render(visit.signal));
  const heading = main.querySelector("h1")?.textContent;
  document.title = heading ? `${heading} · Icefold` : "Icefold";
  (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function route() {
  if (!status) return;
  const { page, parameters } = currentRoute();
  const { section, render } = PAGES.get(page) ?? UNKNOWN;
  for (const link of byId("sections").children) {
    link.ariaCurrent = link.hash === section ? "page" : null;
  }
  open((signal) => render({ parameters, readOnly: status.read_only, signal }));
}

function askForToken(message) {
  status = null;
  open(() => signInPage(message, start));
}

async function start() {
  if (!api.hasToken()) return askForToken();
  open(loading);
  try {
    status = await api.get("status");
  } catch (error) {
    if (error.status === 401) return;
    return open(() => h("div", { class: "page" }, errorBanner(error), button("Try again", start)));
  }
  show(byId("version"), `v${status.version}`);
  byId("read-only").hidden = !status.read_only;
  route();
}

byId("sign-out").addEventListener("click", () => {
  api.signOut();
  // Reloading drops the results that are in memory, and cancels a running query.
  location.reload();
});
api.session.addEventListener("unauthorized", () => {
  askForToken("The server's token has changed. Sign in again.");
});
api.session.addEventListener("reachable", () => {
  for (const banner of document.querySelectorAll(".outage")) banner.remove();
  if (!status && api.hasToken()) start();
});
addEventListener("hashchange", route);
start();
