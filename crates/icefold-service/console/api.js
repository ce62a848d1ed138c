// The JSON API and its token. The token lasts as long as the browser's tab.

const TOKEN = "icefold.token";

/**
 * Fires "unauthorized" when the server refuses the token that it once took, and "reachable" when
 * it answers again after an outage.
 */
export const session = new EventTarget();

const PROBE_MS = 2000;
let probe = null;

/** Not every page polls, so this looks for the end of an outage itself. */
function noteOutage() {
  probe ??= setInterval(() => fetch("healthz").then((r) => r.ok && noteAnswer(), () => {}), PROBE_MS);
}

function noteAnswer() {
  if (probe === null) return;
  clearInterval(probe);
  probe = null;
  session.dispatchEvent(new Event("reachable"));
}

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, body) {
    super(body?.error?.message ?? `The server answered with status ${status}.`);
    this.status = status;
    this.kind = body?.error?.kind;
    this.line = body?.error?.line;
    this.column = body?.error?.column;
    this.results = body?.results ?? [];
    this.script = body?.script;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** Keeps the token if the server takes it. */
export async function signIn(token) {
  await send(token, "status", {});
  sessionStorage.setItem(TOKEN, token);
}

/** Forgets the token, and whatever else was stored under it. */
export function signOut() {
  sessionStorage.clear();
}

export function get(path, parameters = {}, signal = undefined) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return call(query.size ? `${path}?${query}` : path, { signal });
}

export function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return call(path, { method: "POST", headers, body: JSON.stringify(body) });
}

async function call(path, options) {
  try {
    return await send(sessionStorage.getItem(TOKEN) ?? "", path, options);
  } catch (error) {
    if (error.status === 401 && hasToken()) {
      sessionStorage.removeItem(TOKEN);
      session.dispatchEvent(new Event("unauthorized"));
    }
    throw error;
  }
}

async function send(token, path, options) {
  // fetch takes a header as one character a byte.
  const bytes = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte));
  const headers = { ...options.headers, Authorization: `Bearer ${bytes.join("")}` };
  let response;
  try {
    response = await fetch(`api/v1/${path}`, { ...options, headers, cache: "no-store" });
  } catch {
    if (!options.signal?.aborted) noteOutage();
    throw new ApiError(0, { error: { message: "The server cannot be reached." } });
  }
  noteAnswer();
  const body = await response.json().catch(() => null);
  if (!response.ok || body === null) throw new ApiError(response.status, body);
  return body;
}
