// Draws how many files there are of each size, and marks the target size.

import { h, svg } from "./dom.js";
import { bytes, count, plural } from "./format.js";

const WIDTH = 320;
const HEIGHT = 140;
const MARGIN = { side: 22, top: 38, bottom: 22 };
const MOST_TICKS = 5;
const FEWEST_BUCKETS = 8;

/** `sizes` are contiguous buckets, each twice as wide as the one before. `target` may be unknown. */
export function histogram(sizes, target) {
  const buckets = padded(sizes);
  const step = WIDTH / buckets.length;
  const most = Math.max(...buckets.map((bucket) => bucket.files));
  const filled = buckets.filter((bucket) => bucket.files > 0);

  function column(bucket, i) {
    if (bucket.files === 0) return null;
    const height = Math.max(2, (bucket.files / most) * HEIGHT);
    const width = step - 2;
    const middle = (i + 0.5) * step;
    const label = count(bucket.files);
    const fits = label.length * 7 <= step || bucket.files === most;
    return svg(
      "g",
      {},
      svg("title", {}, describe(bucket)),
      svg("rect", {
        class: "column",
        x: middle - width / 2,
        y: HEIGHT - height,
        width,
        height,
        rx: 2,
      }),
      fits && svg("text", { class: "count", x: middle, y: HEIGHT - height - 5 }, label),
    );
  }

  const edges = [buckets[0].from, ...buckets.map((bucket) => bucket.to)];
  const every = Math.ceil(edges.length / MOST_TICKS);
  const tick = (edge, i) =>
    i % every === 0 && [
      svg("line", { class: "axis", x1: i * step, x2: i * step, y1: HEIGHT, y2: HEIGHT + 4 }),
      svg("text", { x: i * step, y: HEIGHT + 18 }, bytes(edge)),
    ];

  const width = WIDTH + 2 * MARGIN.side;
  const height = MARGIN.top + HEIGHT + MARGIN.bottom;
  const picture = svg(
    "svg",
    {
      viewBox: `${-MARGIN.side} ${-MARGIN.top} ${width} ${height}`,
      "text-anchor": "middle",
      role: "img",
      "aria-label": [...filled.map(describe), ...(target ? [`target ${bytes(target)}`] : [])].join(
        "; ",
      ),
    },
    target > 0 && targetMark(position(buckets, target) * step, target),
    buckets.map(column),
    svg("line", { class: "axis", x2: WIDTH, y1: HEIGHT, y2: HEIGHT }),
    edges.map(tick),
  );
  return h("figure", { class: "chart" }, picture);
}

/** Adds empty buckets, mostly below, so that two or three columns do not fill the chart. */
function padded(sizes) {
  const { to } = sizes.at(-1);
  const buckets = [...sizes, { from: to, to: 2 * to, files: 0 }];
  while (buckets.length < FEWEST_BUCKETS && buckets[0].from > 1) {
    buckets.unshift({ from: buckets[0].from / 2, to: buckets[0].from, files: 0 });
  }
  return buckets;
}

function describe({ from, to, files }) {
  return `${plural(files, "file")} of ${bytes(from)} to ${bytes(to)}`;
}

/** Where a size falls, counted in buckets. */
function position(buckets, size) {
  const index = buckets.findIndex(({ to }) => size <= to);
  if (index < 0) return buckets.length;
  return index + Math.max(0, 1 + Math.log2(size / buckets[index].to));
}

function targetMark(x, target) {
  const anchor = x > WIDTH - 40 ? "end" : x < 40 ? "start" : "middle";
  return svg(
    "g",
    { class: "target" },
    svg("line", { x1: x, x2: x, y1: -20, y2: HEIGHT }),
    svg("text", { x, y: -25, "text-anchor": anchor }, `target ${bytes(target)}`),
  );
}
