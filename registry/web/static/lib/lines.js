// From what the server logged to what a chart draws.

/** TensorBoard's smoothing: an exponential average, corrected for its start. */
export function smoothed(values, weight) {
  let [sum, count] = [0, 0];
  return values.map((value) => {
    if (value == null) return null;
    sum = sum * weight + value * (1 - weight);
    return sum / (1 - weight ** ++count);
  });
}

/** The earliest time of a curve's lines, or null. */
export function beganAt({ lines }) {
  const firsts = lines.map((line) => line.times.find((time) => time != null)).filter(Boolean);
  return firsts.length ? Math.min(...firsts) : null;
}

/** A line's steps, or its seconds since `began`. Null where it logged no time. */
export const places = (line, isTime, began) =>
  isTime ? line.times.map((time) => (time == null ? null : time - began)) : line.steps.map(Number);

/**
 * The server's line, in a chart's terms. A zoomed one takes its smoothed values from the `whole`
 * line, since smoothing other points would give other values.
 */
export function drawable(line, options, whole = line) {
  const { isTime, began, smoothing } = options;
  const all = places(line, isTime, began);
  const order = [...all.keys()].filter((at) => all[at] != null).sort((a, b) => all[a] - all[b]);
  const sorted = (values) => values && order.map((at) => values[at]);
  const [xs, ys] = [sorted(all), sorted(line.values)];
  const smooth = () =>
    whole === line ? smoothed(ys, smoothing) : interpolated(drawable(whole, options), xs);
  return {
    xs,
    ys: smoothing ? smooth() : ys,
    raw: smoothing ? ys : null,
    lows: sorted(line.lows),
    highs: sorted(line.highs),
    isAbandoned: line.is_abandoned,
  };
}

/** A line's values at other places, which are sorted too. */
function interpolated({ xs, ys }, wanted) {
  let at = 0;
  return wanted.map((x) => {
    while (at < xs.length - 2 && xs[at + 1] < x) at++;
    const next = Math.min(at + 1, xs.length - 1);
    if (ys[at] == null || ys[next] == null) return null;
    const share = xs[next] > xs[at] ? (x - xs[at]) / (xs[next] - xs[at]) : 0;
    return ys[at] + Math.min(Math.max(share, 0), 1) * (ys[next] - ys[at]);
  });
}

/** The steps that cover a range of a chart, with a point to spare at each end. */
export function stepsWithin([low, high], lines, isTime, beganOf) {
  const ends = lines.flatMap((line) => {
    const xs = places(line, isTime, beganOf(line));
    const first = xs.findLastIndex((x) => x != null && x < low);
    const last = xs.findIndex((x) => x != null && x > high);
    const isOutside = first === xs.length - 1 || last === 0;
    return isOutside ? [] : [line.steps[Math.max(first, 0)], line.steps.at(last)].map(Number);
  });
  return ends.length ? { first: Math.min(...ends), last: Math.max(...ends) } : null;
}

/** Trainers spell one metric in several ways, such as eval_loss and eval/loss. */
export function isSameMetric(one, other) {
  const letters = (name) =>
    name
      .replace(/ \(curve\)$/, "")
      .toLowerCase()
      .replace(/[^\p{L}\d]/gu, "");
  return letters(one) === letters(other);
}
