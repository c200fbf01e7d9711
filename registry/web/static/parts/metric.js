// One metric's chart: its curves, the checkpoints that it scores, and what is not to be seen.

import { useMemo } from "preact/hooks";
import { show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { beganAt, drawable, isSameMetric, stepsWithin } from "../lib/lines.js";
import { getting, useAnswers } from "../lib/loading.js";
import { Cautions, Failure, Hint } from "./basics.js";
import { Chart } from "./chart.js";

/** Each metric's curves: `whole`, and `current`, which is finer within a zoom. Null while loading. */
function useCurves(names, subjects, options) {
  const { ancestors, range } = options;
  const asked = (metric) => ({ ref: subjects.map((each) => each.ref), metric, ancestors });
  const wholes = useAnswers(names.map((name) => getting("page/curves", asked(name))));
  const found = wholes.map((answer) => (answer.isLoading ? null : answer.data));
  // A long curve comes thinned, so a zoom asks for its steps again.
  const steps = found.map((each) => range && each?.some(isReduced) && zoomedSteps(each, options));
  const zoomed = useAnswers(
    names.map((name, at) =>
      steps[at] ? getting("page/curves", { ...asked(name), ...steps[at] }) : null,
    ),
  );
  const curves = found.map(
    (whole, at) => whole && { whole, current: (!zoomed[at].isLoading && zoomed[at].data) || whole },
  );
  const error = [...wholes, ...zoomed].find((answer) => answer.error)?.error;
  return { curves: curves.every(Boolean) ? curves : null, error };
}

export function Metric({ name, subjects, options }) {
  const { isTime, smoothing } = options;
  const { curves, error } = useCurves([name], subjects, options);
  const { whole, current } = curves?.[0] ?? {};
  const drawn = useMemo(
    () => current && drawing(name, subjects, { whole, current }, { isTime, smoothing }),
    [name, subjects, current, whole, isTime, smoothing],
  );
  const isScore = subjects.some((each) => each.scoreMetric === name);
  return html`<figure class=${isScore ? "score" : null}>
    <figcaption>${name}</figcaption>
    <${Failure} error=${error} />
    ${drawn ? html`<${Chart} title=${name} ...${drawn} ...${options} />` : !error && html`<div class="chart"></div>`}
    ${current && remarks(name, subjects, current, isTime).map((text) => html`<${Hint}>${text}<//>`)}
    <${Cautions} texts=${whole?.flatMap((curve) => curve.warnings)} />
  </figure>`;
}

/** Several metrics on one chart. Give it a new `key` for other `names`. */
export function Together({ names, subjects, options }) {
  const { isTime, smoothing } = options;
  const { curves, error } = useCurves(names, subjects, options);
  const lines = useMemo(
    () =>
      curves &&
      names.flatMap((name, at) =>
        drawing(name, subjects, curves[at], { isTime, smoothing }).lines.map((line) => ({
          ...line,
          label:
            subjects.length > 1 || line.label !== subjects[0].label
              ? `${name}, ${line.label}`
              : name,
          colour: at + names.length * line.colour,
        })),
      ),
    [
      subjects,
      isTime,
      smoothing,
      ...names.flatMap((_, at) => [curves?.[at].whole, curves?.[at].current]),
    ],
  );
  const ends = (curves ?? []).map(({ whole }) =>
    Math.max(0, ...whole.flatMap((curve) => curve.lines.map((line) => Number(line.steps.at(-1))))),
  );
  const title = names.join(", ");
  return html`<figure class="score">
    <figcaption>Together: ${title}</figcaption>
    <${Failure} error=${error} />
    ${lines ? html`<${Chart} title=${title} lines=${lines} ...${options} />` : !error && html`<div class="chart"></div>`}
    ${!isTime && Math.max(...ends) > 3 * Math.min(...ends) + 3 && html`<${Hint}>They end at very different steps, so one may count epochs.<//>`}
  </figure>`;
}

const isReduced = (curve) => curve.is_sampled || curve.lines.some((line) => line.lows);

function zoomedSteps(curves, { range, isTime }) {
  const began = new Map(
    curves.flatMap((curve) => curve.lines.map((line) => [line, beganAt(curve)])),
  );
  return stepsWithin(range, [...began.keys()], isTime, (line) => began.get(line));
}

/** The line of the whole curve that a zoomed one is a part of. */
function wholeLine(line, { lines }) {
  const isPartOf = (other) =>
    other.run_id === line.run_id &&
    other.is_abandoned === line.is_abandoned &&
    other.steps[0] <= line.steps[0] &&
    other.steps.at(-1) >= line.steps.at(-1);
  return lines.includes(line) ? line : (lines.find(isPartOf) ?? line);
}

/** The best of the runs' best checkpoints, if they are all scored alike. */
function markLeader(dots) {
  const best = dots.filter((dot) => dot.isBest);
  const [first] = best;
  if (!first || best.some((dot) => dot.scale !== first.scale)) return;
  const sign = first.direction === "min" ? 1 : -1;
  best.sort((a, b) => sign * (a.y - b.y))[0].leads = true;
}

function drawing(name, subjects, { whole, current }, { isTime, smoothing }) {
  const [lines, dots, seams] = [[], [], []];
  subjects.forEach((subject, at) => {
    const [{ lines: own, shift }, began] = [current[at], beganAt(whole[at])];
    const runIds = [...new Set([subject.run.run_id, ...own.map((line) => line.run_id).reverse()])];
    for (const line of own) {
      const isOwn = line.run_id === subject.run.run_id;
      lines.push({
        ...drawable(line, { isTime, began, smoothing }, wholeLine(line, whole[at])),
        label:
          (isOwn ? subject.label : line.ref) + (line.is_abandoned ? " (given up by a resume)" : ""),
        colour: subjects.length > 1 ? at : runIds.indexOf(line.run_id),
      });
    }
    const saved = subject.scoreMetric === name ? subject.scored : [];
    const origin = began ?? seconds(subject.run.started_at ?? saved[0]?.created_at);
    const place = (step, time) => (isTime ? seconds(time) - origin : Number(step) + shift);
    for (const each of saved) {
      const isGone = !each.on_disk && !each.is_kept;
      const label = `${each.ref}${each.is_best ? (subjects.length > 1 ? ", its run's best" : ", best") : ""}${isGone ? ", not on disk" : ""}${each.is_score_borrowed ? ", from the curve" : ""}`;
      dots.push({
        x: place(each.step, each.created_at),
        y: each.score,
        colour: at,
        label,
        isGone,
        isBest: each.is_best,
        direction: each.score_direction,
        scale: JSON.stringify([each.score_key, each.score_direction, each.task, each.objective]),
      });
    }
    for (const each of subjects.length > 1 ? [] : subject.launches.slice(1)) {
      seams.push({
        x: place(each.first_step ?? Number.NaN, each.started_at),
        label: `launch ${each.launch}`,
      });
    }
  });
  markLeader(dots);
  const placed = (marks) =>
    marks.filter((mark) => Number.isFinite(mark.x)).sort((a, b) => a.x - b.x);
  return {
    lines: lines.filter((line) => line.xs.length),
    dots: placed(dots),
    seams: placed(seams),
  };
}

const seconds = (time) => Date.parse(time) / 1000;

function remarks(name, subjects, curves, isTime) {
  const labels = (test) =>
    subjects
      .filter(test)
      .map((each) => each.label)
      .join(", ");
  const lines = curves.flatMap((curve) => curve.lines);
  const scored = subjects
    .filter((each) => each.scoreMetric === name)
    .flatMap((each) => each.scored);
  const others = [...new Set(scored.map((each) => each.score_name))].filter(
    (each) => !isSameMetric(each, name),
  );
  const borrowed = scored.filter((each) => each.is_score_borrowed).length;
  const lacking = labels(
    (each) => !each.behavior.metrics.includes(name) && each.scoreMetric !== name,
  );
  const untimed =
    isTime && labels((_, at) => curves[at].lines.length && beganAt(curves[at]) == null);
  const logged = show(curves.reduce((sum, curve) => sum + curve.logged, 0));
  const isSampled = curves.some((curve) => curve.is_sampled);
  return [
    scored.length > 0 &&
      "Dots are checkpoints at their scores. The best is large, and a hollow one is not on disk.",
    borrowed > 0 &&
      `${show(borrowed)} of ${show(scored.length)} have no score of their own, and take that of a nearby point of the curve.`,
    scored.length > 0 && !lines.length && "No curve of this score is on record.",
    others.length > 0 &&
      `The dots and the line measure different things: ${others.join(", ")} as the trainer recorded it at each save, and ${name} as it was logged.`,
    isTime && scored.some((each) => !each.created_at) && "Checkpoints without a time are left out.",
    lacking && `Not logged by ${lacking}.`,
    untimed && `No times were logged by ${untimed}.`,
    curves.some(isReduced) &&
      `Means and ranges of ${isSampled ? "an even sample of " : ""}${logged} points. Zoom in to see each one.`,
  ].filter(Boolean);
}
