// Runs grouped by equal settings: each ranking with its bands, and what mattered.

import { useMemo } from "preact/hooks";
import { inAddress, page as pageOf, runPage } from "../lib/address.js";
import { inProject } from "../lib/api.js";
import { better, counted, interval, show, side } from "../lib/format.js";
import { html } from "../lib/html.js";
import { getting, useAnswer } from "../lib/loading.js";
import { Card, Cautions, Hint, Loaded } from "./basics.js";
import { Chart } from "./chart.js";
import { ParameterForm } from "./forms.js";
import { COLOURS } from "./plot.js";
import { Table } from "./table.js";

const FIELDS = [
  {
    name: "where",
    label: "Or group all runs that pass this filter",
    placeholder: "name ~ sweep",
    kind: "grow double",
  },
  { name: "metric", label: "Metric", placeholder: "the score" },
  {
    name: "step",
    label: "At step",
    placeholder: "a late one that most reach",
    inputmode: "numeric",
    pattern: "[0-9,]{1,18}",
  },
];
/** Grouping reads every run's curve, so more runs than this wait to be asked. */
const MOST_UNASKED = 300;
const MOST_LISTED = 6;

export function AllGroups({ search, project }) {
  const asked = {
    where: inProject(project, search.get("where")),
    metric: search.get("metric"),
    step: search.get("step")?.replaceAll(",", ""),
  };
  const count = useAnswer(getting("page/run-count", { where: asked.where }));
  const isWanted =
    search.has("all") || search.has("where") || (!count.isLoading && count.data <= MOST_UNASKED);
  const groups = useAnswer(isWanted ? getting("compare", asked) : null);
  const effects = useAnswer(groups.data && !groups.isLoading ? getting("effects", asked) : null, {
    inBackground: true,
  });
  return html`
    <${ParameterForm} view="compare" search=${search} fields=${FIELDS} verb="Group" also=${{ all: true }} />
    ${!isWanted && count.data > MOST_UNASKED && html`<${Hint}>Give a filter, or press Group for all ${counted(count.data, "run")}.<//>`}
    ${isWanted && html`<${Loaded} answer=${groups} advice="Correct it above.">${(page) => html`<${Groups} page=${page} />`}<//>`}
    ${effects.data?.items.length > 0 && !effects.isLoading && html`<${Effects} effects=${effects.data.items} />`}`;
}

const contestOf = (row) =>
  [row.project, row.framework, row.behavior, row.task, row.objective].filter(Boolean).join(", ");
const measureOf = (row) => `${row.metric}${row.direction ? ` (${better(row.direction)})` : ""}`;

export function Groups({ page: { items, warnings } }) {
  const rankings = useMemo(
    () =>
      [...Map.groupBy(items, (g) => JSON.stringify([contestOf(g), g.metric, g.direction]))].map(
        ([key, groups]) => [key, withOwnDifferences(groups)],
      ),
    [items],
  );
  return html`
    <${Cautions} texts=${warnings} />
    ${!items.length && html`<${Card} title="Nothing to group"><${Hint}>No run with curves or checkpoints matches.<//><//>`}
    ${rankings.map(([key, groups]) => html`<${Ranking} key=${key} groups=${groups} />`)}`;
}

/** The API gives each group all settings that differ anywhere in its answer. */
function withOwnDifferences(groups) {
  const keys = new Set(groups.flatMap((group) => Object.keys(group.settings)));
  const differing = [...keys].filter((key) =>
    groups.some((group) => group.settings[key] !== groups[0].settings[key]),
  );
  return groups.map((group) => ({
    ...group,
    settings: Object.fromEntries(differing.map((key) => [key, group.settings[key]])),
  }));
}

const settingsOf = (group) =>
  Object.entries(group.settings).map(([key, value]) => `${key}=${side(value)}`);

function Ranking({ groups }) {
  const [first] = groups;
  const banded = useMemo(() => groups.filter((group) => group.band.length), [groups]);
  const lines = useMemo(() => banded.slice(0, COLOURS).map(bandOf), [banded]);
  const leftOut = groups.flatMap((group) => group.left_out);
  const methods = [...new Set(groups.map((group) => group.method).filter(Boolean))];
  const against = (g) => {
    const range = interval(g.difference_low, g.difference_high);
    return (
      g.verdict &&
      `${show(g.difference)}${range && ` (${range})`} from rank ${g.against}: ${g.verdict}`
    );
  };
  const columns = [
    { title: "Rank", value: (g) => g.rank },
    {
      title: "Runs",
      value: (g) => g.runs.join(" "),
      cell: (g) => html`<${RunLinks} group=${g} />`,
      kind: "name",
    },
    { title: first.step == null ? "Score" : "Steady", value: (g) => g.score },
    { title: "95% interval", value: (g) => interval(g.low, g.high), kind: "short minor" },
    { title: "Counted", value: (g) => g.count, kind: "minor" },
    { title: "Step", value: (g) => g.step, kind: "minor" },
    { title: "Difference", value: against, kind: "prose" },
    { title: "Parent", value: (g) => g.parent, kind: "minor" },
    {
      title: "Settings that differ",
      value: (g) => settingsOf(g).join(" "),
      cell: (g) => html`<${Settings} texts=${settingsOf(g)} />`,
      kind: "name minor",
    },
  ];
  const title = `${contestOf(first)}: ${counted(groups.length, "group")} ${first.metric ? `by ${measureOf(first)}` : "without a score"}`;
  return html`<${Card} title=${title.replace(/^: /, "")}>
    ${
      lines.length > 0 &&
      html`<figure>
        <${Chart} title="Groups of seeds" lines=${lines} />
        <${Hint}>Each group's mean steady score, with its 95% interval over seeds. ${lines.length} of ${groups.length} are drawn: a band takes two seeds.<//>
      </figure>`
    }
    <${Table} name="groups" kind="stacked" columns=${columns} rows=${groups} />
    ${first.caveat && html`<${Hint}>No group is named the best. ${first.caveat}<//>`}
    ${methods.length > 0 && html`<${Hint}>Differences by ${methods.join("; ")}.<//>`}
    ${
      leftOut.length > 0 &&
      html`<details><summary>Left out: ${counted(leftOut.length, "run")}</summary>
        <${Table} name="runs left out" rows=${leftOut}
          columns=${[{ title: "Run", value: (r) => r.ref, kind: "name" }, { title: "Why", value: (r) => r.detail }]} />
      </details>`
    }
  <//>`;
}

function bandOf(group, colour) {
  const column = (name) => group.band.map((point) => Number(point[name]));
  const settings = settingsOf(group).map((text) => text.replace(/^[^=]*\./, ""));
  const about =
    settings.length && settings.length <= 3 ? settings.join(" ") : `${group.runs[0]} and its seeds`;
  const label = `${group.rank ? `${group.rank}. ` : ""}${about}`;
  return {
    label,
    colour,
    xs: column("step"),
    ys: column("steady_score"),
    lows: column("low"),
    highs: column("high"),
  };
}

/** Those that count come first. */
function RunLinks({ group }) {
  const absent = new Set(group.left_out.map((each) => each.ref));
  const refs = group.runs.toSorted((a, b) => absent.has(a) - absent.has(b));
  const item = (ref) => html`<div>
    <a href=${runPage(ref)}>${ref}</a>${absent.has(ref) && html`<span class="faint"> (left out)</span>`}
  </div>`;
  const more = refs.length - MOST_LISTED;
  return html`${refs.slice(0, MOST_LISTED).map(item)}
    ${more > 0 && html`<a href=${pageOf("compare", { run: refs.slice(0, 200).map(inAddress) })}>and ${show(more)} more</a>`}`;
}

function Settings({ texts }) {
  const all = texts.map((text) => html`<div><code>${text}</code></div>`);
  return texts.length > 3
    ? html`<details><summary>${counted(texts.length, "setting")}</summary>${all}</details>`
    : all;
}

function Effects({ effects }) {
  const changes = (e) =>
    e.settings.map((key, at) => `${key}: ${side(e.before[at])} → ${side(e.after[at])}`);
  const columns = [
    {
      title: "Change of settings",
      value: (e) => changes(e).join("; "),
      cell: (e) => html`<${Settings} texts=${changes(e)} />`,
      kind: "name",
    },
    {
      title: "Steady score",
      value: (e) => e.change,
      cell: (e) => (e.change > 0 ? "+" : "") + show(e.change),
    },
    { title: "95% interval", value: (e) => interval(e.low, e.high), kind: "short minor" },
    { title: "Verdict", value: (e) => e.verdict, kind: "prose" },
    { title: "Pairs", value: (e) => e.pairs, kind: "minor" },
    {
      title: "Runs",
      value: (e) => `${e.runs_after.length} against ${e.runs_before.length}`,
      kind: "short minor",
    },
    { title: "Step", value: (e) => e.step, kind: "minor" },
    { title: "Of", value: (e) => `${contestOf(e)}: ${measureOf(e)}`, kind: "minor small" },
  ];
  return html`<${Card} title="What mattered"><${Table} name="effects" kind="stacked" columns=${columns} rows=${effects} /><//>`;
}
