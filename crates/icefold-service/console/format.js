// Numbers and times as people read them. A missing value is a dash.

const MISSING = "–";
const UNITS = ["B", "KB", "MB", "GB", "TB", "PB"];

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

export function count(value) {
  return value == null ? MISSING : whole.format(value);
}

/** 5,999,989 as 6M. */
export function roughCount(value) {
  return value >= 1e6 ? short.format(value) : count(value);
}

export function plural(value, noun, nouns = `${noun}s`) {
  return `${count(value)} ${value === 1 ? noun : nouns}`;
}

export function bytes(value) {
  if (value == null) return MISSING;
  let unit = 0;
  for (; value >= 1024 && unit < UNITS.length - 1; unit++) value /= 1024;
  return `${rounded(value)} ${UNITS[unit]}`;
}

export function percent(share) {
  if (share == null) return MISSING;
  return share > 0 && share < 0.001 ? "<0.1%" : `${rounded(share * 100)}%`;
}

export function duration(ms) {
  if (ms == null) return MISSING;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${rounded(ms / 1000)} s`;
  if (ms < 7_200_000) return `${rounded(ms / 60_000)} min`;
  return `${rounded(ms / 3_600_000)} h`;
}

/** "5 min. ago" or "in 2 hr.". */
export function fromNow(time) {
  const minutes = (Date.parse(time) - Date.now()) / 60_000;
  if (Number.isNaN(minutes)) return MISSING;
  if (Math.abs(minutes) < 1) return minutes > 0.1 ? "within a minute" : "just now";
  if (Math.abs(minutes) < 90) return relative.format(Math.round(minutes), "minute");
  if (Math.abs(minutes) < 36 * 60) return relative.format(Math.round(minutes / 60), "hour");
  return relative.format(Math.round(minutes / (24 * 60)), "day");
}

/** To a tenth below ten, and to a whole number above. */
export function rounded(value) {
  return value == null ? MISSING : String(Number(value.toFixed(value < 10 ? 1 : 0)));
}
