// A sweep at a glance: each run's score against its settings. A selection filters the runs.

import { useMemo } from "preact/hooks";
import { adjust, go, here, page } from "../lib/address.js";
import { behaviorRef, inProject } from "../lib/api.js";
import { axisOf, isBetween, valueText } from "../lib/axes.js";
import { better, counted, show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { getting, useAnswer } from "../lib/loading.js";
import { Badge, Card, Heading, Hint, Loaded, TargetLink } from "../parts/basics.js";
import { Button, Choice, ParameterForm } from "../parts/forms.js";
import { Parallel, Scatter } from "../parts/sweep-plots.js";
import { Table } from "../parts/table.js";

const FIELDS = [{ name: "where", label: "Filter", placeholder: "name ~ sweep" }];
/** A sweep reads every run's settings and curve, so more runs than this wait to be asked. */
const MOST_UNASKED = 2000;
const MOST_COMPARED = 200;

export function Sweep({ search, project }) {
  const where = inProject(project, search.get("where"));
  const count = useAnswer(getting("page/run-count", { where }));
  const isWanted = search.has("all") || (!count.isLoading && !(count.data > MOST_UNASKED));
  const answer = useAnswer(isWanted ? getting("page/sweeps", { where }) : null);
  return html`<${Heading} title="Sweep" />
    <${ParameterForm} view="sweep" search=${search} fields=${FIELDS} verb="Apply" also=${{ all: true, pick: null }} />
    ${!isWanted && count.data > MOST_UNASKED && html`<${Hint}>Give a filter, or press Apply for all ${counted(count.data, "run")}.<//>`}
    ${isWanted && html`<${Loaded} answer=${answer} advice="Correct it above.">${(sweeps) => html`<${Sweeps} sweeps=${sweeps} total=${count.data} search=${search} />`}<//>`}`;
}

const nameOf = ({ about, metric }) => `${about}: ${metric}`;

function Sweeps({ sweeps, total, search }) {
  if (!sweeps.length)
    return html`<${Card} title="Nothing to draw"><${Hint}>No run with a score matches.<//><//>`;
  const sweep = sweeps.find((each) => nameOf(each) === search.get("of")) ?? sweeps[0];
  const options = sweeps.map((each) => [nameOf(each), `${nameOf(each)} (${each.trials.length})`]);
  const scored = new Set(sweeps.flatMap((each) => each.trials.map((trial) => trial.run_id))).size;
  const listing = page("runs", { where: search.get("where"), sort: "steady" });
  return html`
    ${total > scored && html`<${Hint}>Left out for want of a score: ${show(total - scored)} of <a href=${listing}>${counted(total, "run")}</a>.<//>`}
    ${sweeps.length > 1 && html`<${Choice} label="Comparable runs" options=${options} value=${nameOf(sweep)} onChoose=${(of) => go(here({ of, pick: null }))} />`}
    <${Pictures} sweep=${sweep} search=${search} />`;
}

/** In the address, each pick is the JSON of an axis's name and its lowest and highest value. */
function readPicks(search) {
  const picks = new Map();
  for (const text of search.getAll("pick")) {
    try {
      const [name, low, high] = JSON.parse(text);
      picks.set(name, [low, high]);
    } catch {
      // A link that was cut off selects less.
    }
  }
  return picks;
}

function Pictures({ sweep, search }) {
  const { settings, metric, direction, caveat } = sweep;
  const [trials, axes] = useMemo(() => {
    const sign = direction === "min" ? 1 : -1;
    const all = sweep.trials
      .map((trial) => ({ ...trial, cells: [...trial.values, trial.score] }))
      .sort((a, b) => sign * (a.score - b.score));
    const axis = (name, at) =>
      axisOf(
        name,
        all.map((trial) => trial.cells[at]),
        { isContinuous: at === settings.length },
      );
    return [all, [...settings, `${metric} (score)`].map(axis)];
  }, [sweep]);
  const ranges = new Map(
    [...readPicks(search)].filter(([name]) => axes.some((axis) => axis.name === name)),
  );
  const picks = new Map(
    [...ranges].map(([name, range]) => [name, (value) => isBetween(value, range)]),
  );
  const isPicked = (trial) =>
    axes.every((axis, at) => picks.get(axis.name)?.(trial.cells[at]) ?? true);
  const onPick = (axis, range) => {
    const others = [...ranges].filter(([name]) => name !== axis.name);
    const all = range ? [...others, [axis.name, range]] : others;
    adjust({ pick: all.map(([name, ends]) => JSON.stringify([name, ...ends])) });
  };
  const title = `${sweep.about}: ${counted(trials.length, "run")} by ${metric} (${better(direction)})`;
  const clear = html`<${Button} isOff=${!ranges.size} onClick=${() => adjust({ pick: null })}>Clear the selection<//>`;
  return html`
    <${Card} title=${title} tools=${clear}>
      <${Hint}>The score is each run's steady score, or else its best. ${caveat}${" "}
        ${sweep.more_settings > 0 && `${counted(sweep.more_settings, "more setting")} vary among fewer runs, and are left out.`}
      <//>
      ${
        settings.length
          ? html`<${Parallel} ...${{ axes, trials, picks, isPicked, onPick }} />
            <${Hint}>Drag along an axis to select runs, and click it to let them go.<//>
            <details><summary>Select by value</summary>
              ${axes.map((axis) => html`<${Range} key=${axis.name} axis=${axis} range=${ranges.get(axis.name)} onPick=${onPick} />`)}
            </details>`
          : html`<${Hint}>These runs differ in no setting but their seeds.<//>`
      }
    <//>
    ${
      settings.length > 0 &&
      html`<${Card} title="Score against each setting"><div class="scatters">
        ${axes.slice(0, -1).map((axis, at) => html`<${Scatter} key=${axis.name} scores=${axes.at(-1)} ...${{ axis, at, trials, isPicked }} />`)}
      </div><//>`
    }
    <${Trials} trials=${trials.filter(isPicked)} total=${trials.length} settings=${settings} />`;
}

/** The same selection as dragging makes, for the keyboard. */
function Range({ axis, range, onPick }) {
  const { values, positions } = axis;
  const inside = range ? values.filter((value) => isBetween(value, range)) : values;
  const ends = [positions.get(inside[0]) ?? 0, positions.get(inside.at(-1)) ?? values.length - 1];
  const options = values.map((value, at) => [at, valueText(value)]);
  const choose = (end) => (at) => {
    const [low, high] = ends.with(end, Number(at)).sort((a, b) => a - b);
    onPick(axis, high - low + 1 < values.length ? [values[low], values[high]] : null);
  };
  return html`<div class="row">
    <${Choice} label="${axis.name} from" options=${options} value=${ends[0]} onChoose=${choose(0)} />
    <${Choice} label="${axis.name} to" options=${options} value=${ends[1]} onChoose=${choose(1)} />
  </div>`;
}

function Trials({ trials, total, settings }) {
  const name = (trial) =>
    html`<${TargetLink} to=${trial} />${" "}${trial.status === "failed" && html`<${Badge} text="failed" />`}`;
  const columns = [
    { title: "Run", value: (trial) => trial.ref, cell: name, kind: "name" },
    { title: "Score", value: (trial) => trial.score, stays: true },
    ...settings.map((title, at) => ({
      title,
      value: (trial) => trial.values[at],
      cell: (trial) => valueText(trial.values[at]),
      kind: "value",
    })),
  ];
  const run = trials
    .slice(0, MOST_COMPARED)
    .map((trial) => behaviorRef(trial.run_id, trial.behavior));
  const compare =
    run.length > 1 &&
    html`<a href=${page("compare", { run })}>Compare ${run.length < trials.length ? `the best ${run.length}` : "these"}</a>`;
  return html`<${Card} title=${trials.length < total ? `${show(trials.length)} of ${counted(total, "run")}` : counted(total, "run")} tools=${compare}>
    <${Table} name="runs of the sweep" columns=${columns} rows=${trials} />
  <//>`;
}
