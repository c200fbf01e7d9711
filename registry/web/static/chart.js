// Curves as SVG.

import { h, put, show, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [1000, 320, 64, 24, 20, 48];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

function range(numbers) {
  const low = numbers.reduce((a, b) => Math.min(a, b));
  const high = numbers.reduce((a, b) => Math.max(a, b));
  const slack = high > low ? 0 : Math.abs(low) / 10 || 1;
  return [low - slack, high + slack];
}

const scale = ([low, high], from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);

export function ticks([low, high], count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: count + 1 }, (_, at) => (first + at) * step).filter((tick) => tick <= high);
}

export const short = (value) => (Math.abs(value) >= 1e4 ? compact.format(value) : show(value));

// A value that is null breaks the line.
function path(points, x, y) {
  return points.map(([step, value], at) => {
    if (value == null) return "";
    return `${points[at - 1]?.[1] == null ? "M" : "L"}${x(step).toFixed(1)} ${y(value).toFixed(1)}`;
  }).join("");
}

export function sparkline({ name, steps, numbers }) {
  const points = steps.map((step, at) => [step, numbers[at]]);
  const d = path(points, scale(range(steps), 1, 99), scale(range(numbers), 22, 2));
  return svg("svg", { class: "spark", width: 100, height: 24, role: "img" },
    svg("title", {}, `${name}: ${show(numbers[0])} to ${show(numbers.at(-1))}`), svg("path", { d }));
}

// lines: {label, colour, abandoned, points: [[step, value]]}; marks and seams: {step, label, kind}.
export function chart(title, lines, { marks = [], seams = [] } = {}) {
  const points = lines.flatMap((line) =>
    line.points.filter(([, value]) => value != null).map(([step, value]) => ({ step, value, line })));
  if (!points.length) return h("p", { class: "faint" }, "This metric has no finite value.");
  points.sort((a, b) => a.step - b.step);
  const across = range([...points, ...marks, ...seams].map((each) => each.step));
  const up = range(points.map((point) => point.value));
  const floor = HEIGHT - BOTTOM;
  const [x, y] = [scale(across, LEFT, WIDTH - RIGHT), scale(up, floor - 8, TOP)];
  const dot = (point, r) => svg("circle", { class: `dot c${point.line.colour % 6}`, cx: x(point.step), cy: y(point.value), r });

  const pointer = svg("g");
  const readout = h("p", { class: "readout faint", "aria-live": "polite" }, "Point at the curve, or focus it and use the arrow keys.");
  let chosen = -1;
  const choose = (at) => {
    chosen = Math.max(0, Math.min(points.length - 1, at));
    const point = points[chosen];
    put(pointer, dot(point, 5));
    put(readout, `${point.line.label}: ${show(point.value)} at step ${show(point.step)}`);
  };
  const onpointermove = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(event.currentTarget.getScreenCTM().inverse());
    const far = (point) => Math.hypot(x(point.step) - at.x, (y(point.value) - at.y) / 4);
    choose(points.reduce((best, point, index) => (far(point) < far(points[best]) ? index : best), 0));
  };
  const onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (move) event.preventDefault(), choose(chosen + move);
  };

  let labelled = -Infinity;
  const picture = svg("svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title, tabindex: 0, onpointermove, onkeydown },
    ticks(up, 7).map((tick) => [
      svg("line", { class: "grid", x1: LEFT, x2: WIDTH - RIGHT, y1: y(tick), y2: y(tick) }),
      svg("text", { x: LEFT - 8, y: y(tick) + 4, "text-anchor": "end" }, short(tick))]),
    ticks(across, 8).map((tick) => svg("text", { x: x(tick), y: HEIGHT - 10, "text-anchor": "middle" }, short(tick))),
    seams.toSorted((a, b) => a.step - b.step).map(({ step, label }) => {
      const hasRoom = x(step) > labelled && x(step) < WIDTH - 7 * label.length;
      if (hasRoom) labelled = x(step) + 7 * label.length;
      return [svg("line", { class: "seam", x1: x(step), x2: x(step), y1: 4, y2: floor }, svg("title", {}, label)),
        hasRoom && svg("text", { x: x(step) + 4, y: 12 }, label)];
    }),
    lines.map((line) => svg("path", { class: `line c${line.colour % 6}${line.abandoned ? " abandoned" : ""}`, d: path(line.points, x, y) })),
    points.filter((point) => point.line.points.length < 30).map((point) => dot(point, 2.5)),
    marks.map(({ step, label, kind }) =>
      svg("path", { class: `mark ${kind}`, d: `M${x(step)} ${floor + 4}l6 11h-12z` }, svg("title", {}, label))),
    pointer);
  const named = new Map(lines.filter((line) => !line.abandoned).map((line) => [line.label, line.colour]));
  const legend = [...named].slice(0, 30).map(([label, colour]) => h("span", { class: `c${colour % 6}` }, `━ ${label}`));
  return h("div", {}, picture, h("div", { class: "row" }, legend,
    lines.some((line) => line.abandoned) && h("span", { class: "faint" }, "┅ abandoned by a resume"),
    marks.length > 0 && h("span", { class: "faint" }, "▲ checkpoint  △ no longer on disk  ", h("span", { class: "best" }, "▲ best"))), readout);
}
