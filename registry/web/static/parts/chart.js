// A chart with a cursor, a zoom, and a legend that reads out the values at the cursor.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { duration, show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Store, useStore } from "../lib/store.js";
import { Hint } from "./basics.js";
import { axes, colourOf, dashOf, drawSeams, layers, usePlot } from "./plot.js";

const NONE = [];
const MOST_IN_LEGEND = 24;

/**
 * A line has a `label`, a `colour` (a number), and sorted `xs` with their `ys`, where null is a
 * gap. It may have `lows` and `highs` for a band, or `raw` values to draw faintly behind it.
 * A dot has `x`, `y`, `label`, `colour`, `isBest` and `isGone`, and the best of all `leads`; a seam has `x` and `label`.
 * Charts that get the same `cursor`, a Store, move together. So do those with the same `range`.
 */
export function Chart(props) {
  const { lines, dots = NONE, isLog } = props;
  const ys = [...lines.flatMap((line) => line.ys), ...dots.map((dot) => dot.y)];
  const finite = ys.filter((y) => y != null);
  const hidden = isLog ? finite.filter((y) => y <= 0).length : 0;
  if (hidden && hidden === finite.length)
    return html`<${Hint}>No value is above 0, so a log scale has none.<//>`;
  if (!finite.length) return html`<${Hint}>No finite value to draw.<//>`;
  return html`
    <${Drawn} ...${props} />
    ${hidden > 0 && html`<${Hint}>The log scale leaves out values of 0 or less: ${show(hidden)}.<//>`}`;
}

function Drawn({ title, lines, dots = NONE, seams = NONE, isLog, isTime, ...shared }) {
  const [ownCursor] = useState(() => new Store(null));
  const [ownRange, setOwnRange] = useState(null);
  const { cursor = ownCursor, range = ownRange, onZoom = setOwnRange } = shared;
  const zoom = useRef(null);
  zoom.current = onZoom;
  const build = (paint) => {
    const { series, bands, data } = layers(lines, dots, { paint, isLog });
    const hooks = {
      draw: [(plot) => drawSeams(plot, seams, paint("var(--faint)"))],
      setSelect: [(plot) => takeSelection(plot, zoom.current)],
    };
    const options = {
      series,
      bands,
      hooks,
      axes: axes({ paint, isTime }),
      padding: [10, 22, 0, 0],
      focus: { alpha: 0.2 },
      scales: {
        x: { time: false, range: () => range ?? extent(data[0]) },
        y: { distr: isLog ? 3 : 1 },
      },
      cursor: {
        y: false,
        points: { show: false },
        drag: { setScale: false, dist: 6 },
        bind: { dblclick: () => null },
      },
    };
    return [options, data];
  };
  const [box, plot] = usePlot(build, [lines, dots, seams, isLog, isTime, range?.join()]);
  const x = useStore(cursor);
  useLayoutEffect(() => {
    const { current } = plot;
    if (current.status === 1)
      current.setCursor({ left: x == null ? -10 : current.valToPos(x, "x"), top: 0 }, false);
  });
  const point = (event) => {
    const { over } = plot.current;
    cursor.set(plot.current.posToVal(event.clientX - over.getBoundingClientRect().left, "x"));
  };
  const emphasize = (colour) => {
    for (const series of plot.current.series.slice(1)) {
      series.alpha = colour == null || series.owner.colour === colour ? 1 : 0.15;
    }
    plot.current.redraw(false);
  };
  return html`
    <div class="chart" ref=${box} tabindex="0" role="img"
      aria-label="${title}. Arrow keys move the cursor, plus and minus zoom, and 0 shows all."
      onPointerMove=${point} onPointerDown=${point} onMouseLeave=${() => cursor.set(null)}
      onDblClick=${() => onZoom(null)} onKeyDown=${(event) => steer(event, plot.current, cursor, onZoom)}></div>
    <${Legend} ...${{ lines, dots, x, range, isTime, emphasize }} />`;
}

function extent(xs) {
  const [low, high] = [xs[0], xs.at(-1)];
  const slack = (high - low) / 100 || Math.max(1, Math.abs(low) / 10);
  return [low - slack, high + slack];
}

function takeSelection(plot, onZoom) {
  const { left, width } = plot.select;
  if (width > 0) onZoom([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  plot.setSelect({ width: 0, height: 0 }, false);
}

function steer(event, plot, cursor, onZoom) {
  const { min, max } = plot.scales.x;
  const xs = plot.data[0].filter((x) => x >= min && x <= max);
  const at = cursor.value;
  const middle = at ?? (min + max) / 2;
  const scale = (by) => {
    const [low, high] = [middle - (middle - min) * by, middle + (max - middle) * by];
    onZoom(low <= plot.data[0][0] && high >= plot.data[0].at(-1) ? null : [low, high]);
  };
  const act = {
    ArrowLeft: () => cursor.set(xs.findLast((x) => at == null || x < at) ?? at),
    ArrowRight: () => cursor.set(xs.find((x) => at == null || x > at) ?? at),
    Home: () => cursor.set(xs[0]),
    End: () => cursor.set(xs.at(-1)),
    "+": () => scale(0.5),
    "-": () => scale(2),
    0: () => onZoom(null),
  }[event.key];
  if (act && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    act();
  }
}

const nearest = (xs, x) =>
  xs.reduce((best, each, at) => (Math.abs(each - x) < Math.abs(xs[best] - x) ? at : best), 0);

/** Without a cursor, each line's last value. It tells only of what is within the zoom. */
function Legend({ lines, dots, x, range, isTime, emphasize }) {
  const place = (at) => (isTime ? duration(at) : `step ${show(Math.round(at))}`);
  const isInView = (at) => !range || (at >= range[0] && at <= range[1]);
  const reading = (line) => {
    const [first, last] = [line.xs.findIndex(isInView), line.xs.findLastIndex(isInView)];
    if (first < 0) return html`<span class="faint">has no point in view</span>`;
    const at = x == null ? last : Math.min(Math.max(nearest(line.xs, x), first), last);
    const logged = line.raw && !line.rawXs ? ` (${show(line.raw[at])} unsmoothed)` : "";
    const value = line.ys[at] == null ? "not finite" : show(line.ys[at]) + logged;
    const isEnd = x == null && at === line.xs.length - 1;
    return html`<b>${value}</b>${" "}<span class="faint">at ${place(line.xs[at])}${isEnd && ", its last"}</span>`;
  };
  const entry = (
    line,
  ) => html`<li onMouseEnter=${() => emphasize(line.colour)} onMouseLeave=${() => emphasize(null)}>
    <${Swatch} line=${line} />
    <span>${line.label}${" "}${reading(line)}</span>
  </li>`;
  const inView = dots.filter((each) => isInView(each.x));
  const xs = inView.map((each) => each.x);
  const dot = x == null ? inView.find((each) => each.leads) : inView[nearest(xs, x)];
  return html`<ul class="legend">
    ${lines.length > MOST_IN_LEGEND && html`<li class="faint">${show(lines.length - MOST_IN_LEGEND)} earlier lines, then:</li>`}
    ${lines.slice(-MOST_IN_LEGEND).map(entry)}
    ${
      dot?.label &&
      html`<li>
        <span class="dot" style=${{ color: colourOf(dot.colour) }} aria-hidden="true">${dot.isGone ? "○" : "●"}</span>
        <span>${dot.label}${" "}<b>${show(dot.y)}</b></span>
      </li>`
    }
  </ul>`;
}

export const Swatch = ({ line }) => html`
  <svg class="swatch" width="26" height="10" aria-hidden="true" style=${{ color: colourOf(line.colour) }}>
    <path d="M0 5H26" stroke-dasharray=${dashOf(line).join(" ")} />
  </svg>`;

export function Sparkline({ line: { name, steps, numbers } }) {
  const build = (paint) => {
    const series = [{}, { stroke: paint("var(--accent)"), points: { show: steps.length < 2 } }];
    const scales = {
      x: { time: false },
      y: { range: (_, low, high) => (low < high ? [low, high] : [low - 1, high + 1]) },
    };
    const bare = {
      axes: [{ show: false }, { show: false }],
      cursor: { show: false },
      padding: [2, 2, 2, 2],
    };
    return [{ ...bare, series, scales, width: 100, height: 26 }, [steps.map(Number), numbers]];
  };
  const [box] = usePlot(build, [steps, numbers]);
  const label = `${name}: ${show(numbers[0])} to ${show(numbers.at(-1))}`;
  return html`<div class="spark" ref=${box} role="img" aria-label=${label} title=${label}></div>`;
}
