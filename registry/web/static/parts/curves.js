// All metrics of one run or of several, with the controls that their charts share.

import { useEffect, useState } from "preact/hooks";
import { adjust } from "../lib/address.js";
import { useDraft } from "../lib/drafts.js";
import { counted, duration, show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Store } from "../lib/store.js";
import { Card, Hint } from "./basics.js";
import { Button, Choice, Field, TextField, Toggle } from "./forms.js";
import { Metric, Together } from "./metric.js";

const [AT_FIRST, MORE] = [7, 12];
const MOST_LISTED = 100;
const WHOLE = { from: null, to: null };

/** `subjects` are from `subjectOf`. */
export function Curves({ subjects, search, hasParents }) {
  const [cursor] = useState(() => new Store(null));
  const [most, setMost] = useState(AT_FIRST);
  const [dragged, setDragged] = useState(null);
  const smoothing = dragged ?? Math.min(Math.max(Number(search.get("smooth")) || 0, 0), 0.99);
  const letGo = (event) => {
    adjust({ smooth: event.target.valueAsNumber || null });
    setDragged(null);
  };
  const wanted = useMetricSearch(search);
  const all = metricsOf(subjects);
  if (!all.length) {
    return html`<${Card} title="Curves">
      <${Hint}>None is on record. They come from event files, trackers' records, and CSV or JSON Lines logs.<//>
    <//>`;
  }
  const matching = all.filter(matcher(wanted.inForce));
  const together = all.filter((name) => search.getAll("together").includes(name));
  const ends = ["from", "to"].map((name) => Number.parseFloat(search.get(name)));
  const options = {
    smoothing,
    cursor,
    isLog: search.has("log"),
    isTime: search.get("x") === "time",
    ancestors: hasParents && search.has("ancestors"),
    range: ends[0] < ends[1] ? ends : null,
    onZoom: (range) => adjust(range ? { from: range[0], to: range[1] } : WHOLE),
  };
  return html`<${Card} title="Curves">
    <div class="row fields">
      <${TextField} label="Metrics" id="search" type="search" draft=${wanted} placeholder="loss | reward" />
      <${Field} label="Smoothing: ${smoothing}" kind="">
        <input type="range" min="0" max="0.99" step="0.01" value=${smoothing}
          onInput=${(event) => setDragged(event.target.valueAsNumber)}
          onChange=${letGo} />
      <//>
      <${Choice} label="Across" options=${["steps", "time"]} value=${options.isTime ? "time" : "steps"}
        onChoose=${(x) => adjust({ x: x === "time" && x, ...WHOLE })} />
      <${Toggle} label="Log scale" isOn=${options.isLog} onToggle=${(log) => adjust({ log })} />
      ${
        hasParents &&
        html`<${Toggle} label="Back through parents" isOn=${options.ancestors}
          onToggle=${(ancestors) => adjust({ ancestors, ...WHOLE })} />`
      }
      <${Button} isOff=${!options.range} onClick=${() => options.onZoom(null)}>Reset zoom<//>
    </div>
    <p class="faint" role="status">${zoomText(options)}</p>
    ${all.length > 1 && html`<${MetricList} names=${[...new Set([...together, ...matching])]} together=${together} all=${all} />`}
    <div class="charts">
      ${together.length > 0 && html`<${Together} key=${JSON.stringify(together)} names=${together} ...${{ subjects, options }} />`}
      ${matching.slice(0, most).map((name) => html`<${Metric} key=${name} ...${{ name, subjects, options }} />`)}
    </div>
    <div class="row foot">
      <span class="faint grow">${show(Math.min(most, matching.length))} of ${counted(all.length, "metric")}</span>
      ${matching.length > most && html`<${Button} onClick=${() => setMost(most + MORE)}>More metrics<//>`}
    </div>
  <//>`;
}

/** Chooses the metrics that share one chart. A search narrows the list too. */
function MetricList({ names, together, all }) {
  const listed = all.filter((name) => names.includes(name));
  const toggle = (name) => (isOn) =>
    adjust({ together: isOn ? [...together, name] : together.filter((each) => each !== name) });
  const item = (name) =>
    html`<${Toggle} key=${name} label=${name} isOn=${together.includes(name)} onToggle=${toggle(name)} />`;
  return html`<details>
    <summary>Draw metrics together${together.length > 0 && `: ${together.length} chosen`}</summary>
    <div class="choices" role="group" aria-label="Drawn together">
      ${listed.filter((name, at) => at < MOST_LISTED || together.includes(name)).map(item)}
    </div>
    ${listed.length > MOST_LISTED && html`<${Hint}>These are the first ${MOST_LISTED}. Search for the others.<//>`}
  </details>`;
}

/** The address follows the field once typing pauses. */
function useMetricSearch(search) {
  const inForce = search.get("metric") ?? "";
  const draft = useDraft(`metrics ${location.pathname}`, inForce);
  useEffect(() => {
    const path = location.pathname;
    const follow = () =>
      draft.isEdited && location.pathname === path && adjust({ metric: draft.text });
    const timer = setTimeout(follow, 200);
    return () => clearTimeout(timer);
  }, [draft.text, draft.isEdited]);
  return { ...draft, inForce };
}

/** Those that score come first, and then losses and metrics of the task. */
function metricsOf(subjects) {
  const scores = subjects.map((each) => each.scoreMetric).filter(Boolean);
  const main = subjects.flatMap((each) => each.mainMetrics).sort();
  const others = subjects.flatMap((each) => each.behavior.metrics).sort();
  return [...new Set([...scores, ...main, ...others])];
}

/** All the words of any part between bars. */
function matcher(text) {
  const parts = text
    .toLowerCase()
    .split("|")
    .map((part) => part.split(" ").filter(Boolean));
  const given = parts.filter((words) => words.length);
  return (name) =>
    !given.length ||
    given.some((words) => words.every((word) => name.toLowerCase().includes(word)));
}

function zoomText({ range, isTime }) {
  if (!range)
    return `${isTime ? "Time counts from each curve's first point. " : ""}Drag across a chart to zoom.`;
  const [from, to] = range.map((x) =>
    isTime ? duration(Math.max(x, 0)) : `step ${show(Math.round(x))}`,
  );
  return `Zoomed: ${from} to ${to}.`;
}
