// Draws each file as the rectangle of its bounds on two keys.

import { h, show, svg } from "./dom.js";
import { bytes, count, plural } from "./format.js";

const SIDE = 400;
const MARGIN = { left: 34, top: 6, right: 6, bottom: 34 };
// A file with one value of a key must still be seen.
const THINNEST = 1.5;

export function boxPlot({ x, y, files, depth, boxes }) {
  const sampled = boxes.length < files;
  const hint = sampled
    ? `A sample of ${count(boxes.length)} of the ${count(files)} files.`
    : `${plural(files, "file")}, a box for each. The less they overlap, the less a filter reads.`;
  const caption = h("figcaption", {}, hint);
  const places = boxes.map(place);
  const rectangles = places.map((attributes) => svg("rect", attributes));

  function onpointermove(event) {
    const toPlot = area.getScreenCTM().inverse();
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(toPlot);
    const hits = highlight((i) => contains(places[i], point));
    const total = (figure) => hits.reduce((sum, box) => sum + box[figure], 0);
    const read = plural(hits.length, sampled ? "sampled file" : "file");
    const size = `${plural(total("rows"), "row")}, ${bytes(total("bytes"))}`;
    show(caption, `A filter on both keys here reads ${read}: ${size}.`);
  }

  function onpointerleave() {
    highlight(() => false);
    show(caption, hint);
  }

  function highlight(isHit) {
    return boxes.filter((_, i) => rectangles[i].classList.toggle("hit", isHit(i)));
  }

  // The deeper the pile, the fainter each box, so that a pile is darker than tiles but not solid.
  const opacity = Math.max(0.006, 0.2 / Math.max(1, depth ?? 1) ** 0.7).toFixed(3);
  const area = svg(
    "g",
    { onpointermove, onpointerleave },
    svg("rect", { class: "backdrop", width: SIDE, height: SIDE }),
    svg("g", { class: "boxes", "fill-opacity": opacity }, rectangles),
  );
  const width = MARGIN.left + SIDE + MARGIN.right;
  const height = MARGIN.top + SIDE + MARGIN.bottom;
  const picture = svg(
    "svg",
    {
      viewBox: `${-MARGIN.left} ${-MARGIN.top} ${width} ${height}`,
      role: "img",
      "aria-label": `The bounds of ${plural(files, "file")} on ${x} and ${y}`,
    },
    area,
    axis(x, `translate(0 ${SIDE + 22})`),
    axis(y, `translate(-14 ${SIDE}) rotate(-90)`),
  );
  return h("figure", { class: "chart box-plot" }, picture, caption);
}

function place({ x0, x1, y0, y1 }) {
  const width = Math.max(THINNEST, (x1 - x0) * SIDE);
  const height = Math.max(THINNEST, (y1 - y0) * SIDE);
  return {
    x: Math.min(x0 * SIDE, SIDE - width),
    y: Math.min((1 - y1) * SIDE, SIDE - height),
    width,
    height,
  };
}

function contains({ x, y, width, height }, point) {
  return x <= point.x && point.x <= x + width && y <= point.y && point.y <= y + height;
}

/** Values are spaced by rank, so an axis has no scale but its ends. */
function axis(key, transform) {
  return svg(
    "g",
    { transform },
    svg("text", {}, "lowest"),
    svg("text", { class: "title", x: SIDE / 2, "text-anchor": "middle" }, shortened(key)),
    svg("text", { x: SIDE, "text-anchor": "end" }, "highest"),
  );
}

function shortened(key) {
  const characters = [...key];
  return characters.length > 36 ? `${characters.slice(0, 35).join("")}…` : key;
}
