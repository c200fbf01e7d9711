// The list of runs. The server filters, sorts and pages it.

import { here, lineagePage, page } from "../lib/address.js";
import { allPages, behaviorRef, get, inProject } from "../lib/api.js";
import { better, scoredBy, show, splitName, when } from "../lib/format.js";
import { html } from "../lib/html.js";
import { calling, getting, useAnswer } from "../lib/loading.js";
import { comparePage, isSelected, select, selection } from "../lib/selection.js";
import { useStore } from "../lib/store.js";
import { Badge, Card, Cautions, Heading, Hint, Loaded, TargetLink } from "../parts/basics.js";
import { Sparkline } from "../parts/chart.js";
import { Button, ParameterForm } from "../parts/forms.js";
import { AliasBadge, Tag } from "../parts/labels.js";
import { PAGE, serverPaging, Table } from "../parts/table.js";

const FIELDS = [
  { name: "search", label: "Search (press /)", placeholder: "name, project, behavior or tag" },
  {
    name: "where",
    label: "Filter",
    placeholder: "learning_rate < 1e-3 and status = finished",
    kind: "grow double",
  },
];
const MOST_KEYS = 2000;
/** These sort the best first. */
const RANKINGS = ["score", "steady"];

export function Runs({ search, project }) {
  const filter = { search: search.get("search"), where: inProject(project, search.get("where")) };
  const asked = { ...filter, columns: search.get("columns"), sort: search.get("sort") };
  const answer = useAnswer(
    getting("runs", { ...asked, cursor: search.get("cursor"), limit: PAGE }),
  );
  const total = useAnswer(getting("page/run-count", filter)).data;
  const keys =
    useAnswer(answer.data ? getting("setting-keys") : null, { inBackground: true }).data ?? [];
  const columns = {
    name: "columns",
    label: "More columns",
    placeholder: exampleColumns(keys, answer.data?.items),
    list: "keys",
  };
  const listing = ({ items }) =>
    items.length
      ? html`<${Card}><${RunTable} runs=${items} sort=${asked.sort ?? "name"}
          paging=${serverPaging(search, answer, total)}
          loadAll=${async () => ({ items: await allPages((part) => get("runs", { ...asked, ...part })) })} /><//>`
      : filter.search || filter.where
        ? html`<${Card} title="No runs match"><${Hint}>Loosen the search or the filter, or <a href=${page("runs")}>show all runs</a>.<//><//>`
        : html`<${NoRunsYet} />`;
  return html`
    <${Heading} title="Runs" />
    <${ParameterForm} view="runs" search=${search} fields=${[...FIELDS, columns]} verb="Apply">
      <datalist id="keys">${keys.slice(0, MOST_KEYS).map((key) => html`<option value=${key} />`)}</datalist>
    <//>
    <${Cautions} texts=${answer.data?.warnings} />
    <${Loaded} answer=${answer} advice=${html`Correct it above, or <a href=${page("runs")}>start again</a>.`}>${listing}<//>
    <${Selection} />`;
}

/** Of this registry's own settings and metrics, so that it works when it is typed in. */
function exampleColumns(keys, runs = []) {
  const plain = keys.filter((key) => /^[\w.]+$/.test(key)).sort((a, b) => a.length - b.length);
  const setting = plain.find((key) => /(^|\.)(learning_rate|lr)$/.test(key)) ?? plain[0];
  const metric = runs.map((run) => run.score_curve).find((name) => /^[\w /.-]+$/.test(name ?? ""));
  return [setting ?? "active_hours", metric && `max(${metric})`].filter(Boolean).join(", ");
}

export const NoRunsYet = () => html`<${Card} title="No runs yet">
  <${Hint}>Run <code>registry ingest results/</code> on a folder of training output.<//>
<//>`;

function name(run, aliases = []) {
  const [folder, leaf] = splitName(run.ref);
  const own = aliases.filter((each) => each.run_id === run.run_id);
  const what = run.kind === "model" ? "not trained" : (run.behavior ?? run.framework);
  return html`<${TargetLink} to=${run}>${leaf}<//>${" "}
    ${own.map((each) => html`<${AliasBadge} name=${each.alias} />`)}${run.tags.map((tag) => html`<${Tag} text=${tag} />`)}
    <div class="faint small">${[folder, what].filter(Boolean).join(" · ")}</div>
    ${run.failure && html`<div class="cause small" title=${run.failure}>Failed: ${run.failure}</div>`}`;
}

const state = (run) =>
  run.presence !== "present" ? run.presence : run.kind === "model" ? "model" : run.status;
const NAME = {
  title: "Run",
  by: "name",
  value: (run) => run.ref,
  cell: (run) => name(run),
  kind: "name",
};
const STATUS = {
  title: "Status",
  by: "status",
  value: state,
  cell: (run) => html`<${Badge} text=${state(run)} />`,
  kind: "minor",
};
const STEADY = {
  title: "Steady",
  by: "steady",
  value: (run) => run.steady_score,
  cell: (run) =>
    html`${show(run.steady_score)}${run.is_short && html`<div><${Badge} text="too short" kind="warning" /></div>`}`,
};
const METRIC = {
  title: "Scored by",
  value: scoredBy,
  cell: (run) =>
    scoredBy(run) &&
    html`${scoredBy(run)}${" "}<span class="faint">(${better(run.score_direction)})</span>`,
  kind: "small metric",
};
const STEPS = { title: "Steps", by: "steps", value: (run) => run.steps, kind: "minor" };
const STARTED = {
  title: "Started (UTC)",
  by: "started_at",
  value: (run) => run.started_at,
  cell: (run) => when(run.started_at),
  kind: "short minor",
};

export const RunsAtAGlance = ({ runs }) =>
  html`<${Table} name="latest runs" columns=${[NAME, STATUS, STEADY, METRIC, STEPS, STARTED]} rows=${runs} />`;

function RunTable({ runs, sort, ...table }) {
  const aliases = useAnswer(calling("aliases")).data?.items;
  const sparklines = useAnswer(getting("sparklines", { run_id: runs.map((run) => run.run_id) }), {
    inBackground: true,
  });
  const spark = (run) => {
    const line = sparklines.data?.items.find((each) => each.run_id === run.run_id);
    return line?.name === run.score_curve
      ? html`<${Sparkline} line=${line} />`
      : html`<div class="spark"></div>`;
  };
  const borrowed = (score, isBorrowed) =>
    html`${show(score)}${score != null && isBorrowed && html`<abbr title="from the curve">*</abbr>`}`;
  const measures = new Set(
    runs.filter(scoredBy).map((run) => `${scoredBy(run)}, ${better(run.score_direction)}`),
  );
  const sortedBy = sort.replace(/^-/, "");
  const isGrouped = measures.size > 1 && RANKINGS.includes(sortedBy);
  const parent = (run) =>
    run.parent_run &&
    html`<a href=${lineagePage(run.run_id, run.behavior)} title="Lineage: from ${run.parent_run}">${splitName(run.parent_run)[1]}</a>`;
  const findings = (run) =>
    run.findings > 0 &&
    html`<a href=${page("findings", { run: run.run_id })}>
      <${Badge} text="${run.findings} ${run.severity === "error" ? "serious" : "to check"}" kind=${run.severity} />
    </a>`;
  const added = Object.keys(runs[0].values).map((key) => ({
    title: key,
    by: key,
    value: (run) => run.values[key],
    kind: "added",
    stays: true,
  }));
  // In a narrow window, the columns that were asked for take the place of the scores.
  const yielding = (column) =>
    added.length && column.by !== sortedBy
      ? { ...column, kind: `${column.kind ?? ""} minor` }
      : column;
  const columns = [
    {
      title: "Compare",
      head: html`<span class="unseen">Compare</span>`,
      cell: (run) => html`<${Pick} run=${run} />`,
    },
    { ...NAME, cell: (run) => name(run, aliases) },
    ...added,
    ...["project", "behavior", "framework", "location"].map((key) => ({
      title: key,
      value: (run) => run[key],
      isHidden: true,
    })),
    STATUS,
    { title: "Score curve", cell: spark, kind: "minor" },
    yielding(STEADY),
    yielding({
      title: "Best",
      by: "score",
      value: (run) => run.best_score,
      cell: (run) => borrowed(run.best_score, run.is_score_borrowed),
    }),
    {
      title: "Final",
      by: "final_score",
      value: (run) => run.final_score,
      cell: (run) => borrowed(run.final_score, run.is_final_score_borrowed),
      kind: "minor",
    },
    yielding({ ...METRIC, isHidden: measures.size < 2 || isGrouped }),
    STEPS,
    {
      title: "Parent",
      by: "parent_run",
      value: (run) => run.parent_run,
      cell: parent,
      kind: "minor",
    },
    {
      title: "Findings",
      by: "findings",
      value: (run) => run.findings || null,
      cell: findings,
      kind: "minor",
    },
    STARTED,
  ];
  const hasBorrowed = runs.some((run) => run.is_score_borrowed || run.is_final_score_borrowed);
  return html`
    <p class="faint small">
      ${measures.size === 1 && `Scored by ${[...measures][0]}. `}
      ${hasBorrowed && "A score with * was taken from the curve, at a nearby step."}
    </p>
    <${Table} name="runs" columns=${columns.map((column) => sortable(column, sort))} rows=${runs}
      groupOf=${isGrouped && ((run) => scaleOf(run, sortedBy))} ...${table} />`;
}

/** Scores are sorted among those that measure the same. Runs that lack the sorted one come last. */
function scaleOf(run, sortedBy) {
  const [score, kind] =
    sortedBy === "steady" ? [run.steady_score, "steady"] : [run.best_score, "best"];
  if (score == null) return { key: null, title: `Without a ${kind} score` };
  return {
    key: JSON.stringify([run.score_key, run.score_direction, run.task, run.objective]),
    title: `By ${scoredBy(run)}, ${better(run.score_direction)}`,
  };
}

function sortable(column, sort) {
  const { by, title } = column;
  if (!by) return column;
  const [first, second] = RANKINGS.includes(by)
    ? ["descending", "ascending"]
    : ["ascending", "descending"];
  const head = html`<a href=${here({ sort: sort === by ? `-${by}` : by, cursor: null })}>${title}</a>`;
  return { ...column, head, order: sort === by ? first : sort === `-${by}` ? second : null };
}

function Pick({ run }) {
  useStore(selection);
  const ref = behaviorRef(run.run_id, run.behavior);
  return html`<input type="checkbox" aria-label="Select ${run.ref}" checked=${isSelected(ref)}
    onChange=${(event) => select(ref, run.ref, event.target.checked)} />`;
}

function Selection() {
  const chosen = useStore(selection);
  const chip = ({ ref, label }) => html`<span key=${ref} class="chip">
    <${Badge} text=${splitName(label)[1]} kind="" />
    <${Button} aria-label="Unselect ${label}" onClick=${() => select(ref, label, false)}>×<//>
  </span>`;
  return (
    chosen.length > 0 &&
    html`<section class="card tray row" aria-label="Selected runs" tabindex="-1">
      <a class="button primary" href=${comparePage()}>Compare ${chosen.length} selected</a>
      <${Button} onClick=${() => selection.set([])}>Clear<//>
      <span class="grow">${chosen.map(chip)}</span>
    </section>`
  );
}
