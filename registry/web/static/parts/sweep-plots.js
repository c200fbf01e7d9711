// The pictures of a sweep: score against one setting, and parallel coordinates.

import { useState } from "preact/hooks";
import { labelledTicks, shortened, valueText } from "../lib/axes.js";
import { show } from "../lib/format.js";
import { html } from "../lib/html.js";

const SCATTER = { width: 320, height: 190, left: 62, right: 40, top: 10, bottom: 28 };
const PARALLEL = { height: 300, side: 80, top: 34, bottom: 14 };

/** A trial's `cells` are its values on the axes, with its score last. */
export function Scatter({ axis, at, scores, trials, isPicked }) {
  const { width, height, left, right, top, bottom } = SCATTER;
  const x = (value) => left + 8 + axis.place(value) * (width - left - right - 8);
  const y = (score) => height - bottom - 6 - scores.place(score) * (height - top - bottom - 6);
  // The last label is centred near the edge, where no more than 10 letters fit.
  const room = Math.min(Math.max(Math.floor(38 / axis.ticks.length), 5), 10);
  const dot = (trial) => html`<circle key=${trial.ref} class=${isPicked(trial) ? "picked" : null}
    cx=${x(trial.cells[at])} cy=${y(trial.score)} r="4">
    <title>${trial.ref}: ${show(trial.score)} at ${valueText(trial.cells[at])}</title>
  </circle>`;
  return html`<figure>
    <figcaption>${axis.name}${axis.isLog && html`<span class="faint"> (log scale)</span>`}</figcaption>
    <svg class="sweep" viewBox="0 0 ${width} ${height}" role="img" aria-label="${scores.name} against ${axis.name}">
      ${scores.ticks.map(
        (score) => html`<path class="rule" d="M${left} ${y(score)}H${width}" />
          <text x=${left - 4} y=${y(score) + 4} text-anchor="end">${show(score)}</text>`,
      )}
      ${labelledTicks(axis, room).map(
        ([value, label]) =>
          html`<text x=${x(value)} y=${height - 10} text-anchor="middle">${label}</text>`,
      )}
      ${trials.map(dot)}
    </svg>
  </figure>`;
}

/** Dragging along an axis calls `onPick` with the axis and its range, and a click with null. */
export function Parallel({ axes, trials, picks, isPicked, onPick }) {
  const { height, side, top, bottom } = PARALLEL;
  const gap = Math.min(150, Math.max(96, 1150 / (axes.length - 1)));
  const leaf = (axis) => (axis === axes.at(-1) ? "score" : axis.name.split(".").at(-1));
  const title = (axis) =>
    axes.some((other) => other !== axis && leaf(other) === leaf(axis)) ? axis.name : leaf(axis);
  const [drag, setDrag] = useState(null);
  const width = 2 * side + gap * (axes.length - 1);
  const x = (at) => side + at * gap;
  const y = (place) => height - bottom - place * (height - top - bottom);
  const placeOf = ({ clientY, currentTarget }) => {
    const box = currentTarget.ownerSVGElement.getBoundingClientRect();
    return (
      (height - bottom - ((clientY - box.top) * height) / box.height) / (height - top - bottom)
    );
  };
  const start = (axis) => (event) => {
    event.currentTarget.setPointerCapture(event.pointerId);
    setDrag({ name: axis.name, from: placeOf(event), to: placeOf(event) });
  };
  const finish = (axis) => (event) => {
    if (!drag) return;
    const [low, high] = [drag.from, placeOf(event)].sort((a, b) => a - b);
    const inside = axis.values.filter(
      (value) => axis.place(value) >= low && axis.place(value) <= high,
    );
    setDrag(null);
    onPick(axis, inside.length && high - low > 0.01 ? [inside[0], inside.at(-1)] : null);
  };
  const band = (axis, at) => {
    const picked = axis.values.filter(
      (value) => picks.has(axis.name) && picks.get(axis.name)(value),
    );
    const ends = drag?.name === axis.name ? [drag.from, drag.to] : picked.map(axis.place);
    const [upper, lower] = [y(Math.max(...ends)) - 5, y(Math.min(...ends)) + 5];
    return (
      ends.length > 0 &&
      html`<rect class="band" x=${x(at) - 8} y=${upper} width="16" height=${lower - upper} />`
    );
  };
  const drawn = (axis, at) => html`<g key=${axis.name}>
    <path class="axis" d="M${x(at)} ${y(0)}V${y(1)}" />
    <text class="title" x=${x(at)} y="14" text-anchor="middle"><title>${axis.name}</title>${shortened(title(axis), Math.floor(gap / 7.5))}</text>
    ${labelledTicks(axis, 11).map(
      ([value, label]) =>
        html`<text x=${x(at) - 10} y=${y(axis.place(value)) + 4} text-anchor="end">${label}</text>`,
    )}
    ${band(axis, at)}
    <rect class="handle" data-axis=${axis.name} x=${x(at) - 16} y=${top - 12} width="32" height=${height - top + 12}
      onPointerDown=${start(axis)} onPointerUp=${finish(axis)}
      onPointerMove=${(event) => drag && setDrag({ ...drag, to: placeOf(event) })} />
  </g>`;
  const line = (trial) => html`<polyline key=${trial.ref} class=${isPicked(trial) ? "picked" : null}
    points=${axes.map((axis, at) => `${x(at)},${y(axis.place(trial.cells[at]))}`).join(" ")}>
    <title>${trial.ref}: ${show(trial.score)}</title>
  </polyline>`;
  return html`<div class="scroll" tabindex="0" role="group" aria-label="Parallel coordinates">
    <svg class="sweep parallel" width=${width} height=${height} role="img"
      aria-label="Each run is a line through its settings and its score.">
      ${trials.map(line)}${axes.map(drawn)}
    </svg>
  </div>`;
}
