// Where a setting's values lie along an axis of the sweep's pictures, from 0 to 1.

import { show, side, tickLabels } from "./format.js";

const MOST_TICKS = 6;
const FEW_VALUES = 8;

/**
 * A few values, or any that are not all numbers, are evenly spaced in their order. Others get a
 * linear axis, or a logarithmic one if they span more than a factor of 50.
 * The axis has its distinct `values`, `place(value)`, and `ticks`, which are some of the values.
 */
export function axisOf(name, all, { isContinuous = false } = {}) {
  const values = [...new Set(all)].sort(inOrder);
  const [low, high] = [values[0], values.at(-1)];
  const isScaled =
    values.every((value) => typeof value === "number") &&
    values.length > (isContinuous ? 1 : FEW_VALUES);
  const isLog = isScaled && low > 0 && high / low > 50;
  const along = isLog ? Math.log : (value) => value;
  const positions = new Map(values.map((value, at) => [value, at]));
  const place = (value) =>
    isScaled
      ? (along(value) - along(low)) / (along(high) - along(low))
      : values.length > 1
        ? positions.get(value) / (values.length - 1)
        : 0.5;
  const ticks = [];
  for (const value of values) {
    const gap = ticks.length ? place(value) - place(ticks.at(-1)) : 1;
    const isClear = Math.min(gap, 1 - place(value)) >= 0.99 / MOST_TICKS;
    if (isClear || value === low || value === high) ticks.push(value);
  }
  return { name, values, positions, place, ticks, isLog };
}

/** Not set comes first, then numbers, then texts. */
function inOrder(a, b) {
  const kind = (value) => (value == null ? 0 : typeof value === "number" ? 1 : 2);
  return kind(a) - kind(b) || (a < b ? -1 : a > b ? 1 : 0);
}

export const valueText = (value) => (typeof value === "number" ? show(value) : side(value));
export const shortened = (text, most) =>
  text.length > most ? `…${text.slice(text.length - most + 1)}` : text;

/** Labels an axis's ticks. A text loses its start beyond `most` letters, but a number never does. */
export function labelledTicks({ ticks }, most) {
  const numbers = tickLabels(ticks.map((value) => (typeof value === "number" ? value : null)));
  return ticks.map((value, at) => [value, numbers[at] ?? shortened(side(value), most)]);
}

/** Whether a value lies between two others on its axis. Those need not be on it any more. */
export const isBetween = (value, [low, high]) =>
  inOrder(low, value) <= 0 && inOrder(value, high) <= 0;
