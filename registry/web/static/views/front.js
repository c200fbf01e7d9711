// What happened in a project: the report, with links. With several projects, a choice of them.

import { useMemo, useRef } from "preact/hooks";
import { lineagePage, page as pageOf, query, runPage } from "../lib/address.js";
import { inProject } from "../lib/api.js";
import { bytes, counted, duration, result, show, when } from "../lib/format.js";
import { html } from "../lib/html.js";
import { getting, useAnswer } from "../lib/loading.js";
import { download } from "../lib/saving.js";
import { Badge, Card, Failure, Heading, Hint, Loaded, Prose, TargetLink } from "../parts/basics.js";
import { Chart } from "../parts/chart.js";
import { Button, useAction } from "../parts/forms.js";
import { Graph } from "../parts/graph.js";
import { AliasBadge } from "../parts/labels.js";
import { Table } from "../parts/table.js";
import { NoRunsYet, RunsAtAGlance } from "./runs.js";

const MOST_RANKINGS = 6;

export function Front({ project, session: { projects } }) {
  if (!projects.length) return html`<${Heading} title="Overview" /><${NoRunsYet} />`;
  if (!project && projects.length > 1) return html`<${Projects} projects=${projects} />`;
  const name = project ?? projects[0].project;
  return html`<${Project} key=${name} name=${name} />`;
}

function Projects({ projects }) {
  const link = ({ project }) => html`<a href="./${query({ project })}">${project}</a>`;
  const columns = [
    { title: "Project", value: (p) => p.project, cell: link, kind: "name" },
    { title: "Runs", value: (p) => p.runs },
    {
      title: "Last started (UTC)",
      value: (p) => p.last_started_at,
      cell: (p) => when(p.last_started_at),
    },
  ];
  return html`<${Heading} title="Projects" />
    <${Card}><${Table} name="projects" columns=${columns} rows=${projects} /><//>`;
}

/** The report on a large project takes a while the first time, so its latest runs come first. */
function Project({ name }) {
  const latest = useAnswer(
    getting("runs", { where: inProject(name), sort: "-started_at", limit: 5 }),
  );
  const isReady = Boolean(latest.data || latest.error);
  // After a change the last report stays, marked as such, while the server works out the next.
  const inBackground = true;
  const asked = { project: name, or_earlier: true };
  const kept = useAnswer(isReady ? getting("page/report", asked) : null, { inBackground });
  const isBehind = useRef(false);
  isBehind.current ||= kept.data?.is_current === false;
  const fresh = useAnswer(isBehind.current ? getting("page/report", { project: name }) : null, {
    inBackground,
  });
  const newest = [kept.data, fresh.data]
    .filter(Boolean)
    .sort((a, b) => a.report.made_at.localeCompare(b.report.made_at))
    .at(-1);
  const [report, error] = [newest?.report, kept.error ?? fresh.error];
  const isOutdated =
    newest && kept.data?.is_current === false && report.made_at === kept.data.report.made_at;
  const action = useAction();
  const save = () =>
    action.run("Nothing was saved.", () =>
      download(`page/report.html${query({ project: name })}`, "report.html"),
    );
  return html`
    <${Heading} title=${name}><span class="faint grow" role="status">${isOutdated && `As of ${when(report.made_at)} UTC. Working out the report anew…`}</span><${Button} isOff=${action.isBusy} onClick=${save}>Save the report<//><//>
    ${action.outcome}
    <${Failure} error=${error}><a href="./">All projects</a><//>
    ${report ? html`<${Report} report=${report} />` : !error && html`<p class="faint" role="status">Working out the report…</p>`}
    ${
      !error &&
      html`<${Card} title="Latest runs" tools=${html`<a href=${pageOf("runs")}>All runs</a>`}>
        <${Loaded} answer=${latest}>${(page) => html`<${RunsAtAGlance} runs=${page.items} />`}<//>
      <//>`
    }`;
}

function Report({ report }) {
  const ranking = (each) => html`<${Ranking} key=${each.title} ranking=${each} />`;
  const others = report.rankings.slice(MOST_RANKINGS);
  return html`
    <div><p>${report.summary}</p>${report.gaps.map((gap) => html`<${Hint}>${gap}<//>`)}</div>
    <div class="split">
      <div class="stack">
        ${report.rankings.slice(0, MOST_RANKINGS).map(ranking)}
        ${others.length > 0 && html`<details><summary>${counted(others.length, "more ranking")}</summary><div class="stack">${others.map(ranking)}</div></details>`}
        ${!report.rankings.length && html`<${Card} title="Models to consider"><${Hint}>No run has a score.<//><//>`}
        ${report.families.map((family) => html`<${Family} key=${family.title} family=${family} />`)}
        ${report.family_count > report.families.length && html`<${Hint}>These are ${report.families.length} of ${show(report.family_count)} families.<//>`}
      </div>
      <div class="stack">
        <${InUse} aliases=${report.aliases} />
        <${Concerns} concerns=${report.concerns} />
        ${report.spending.failures.length > 0 && html`<${Failures} spending=${report.spending} />`}
        <${Spending} spending=${report.spending} />
      </div>
    </div>`;
}

function Ranking({ ranking }) {
  const { candidates, behavior } = ranking;
  const drawn = useMemo(() => drawing(candidates), [candidates]);
  const link = (c) =>
    html`<a href=${c.is_available ? runPage(c.ref) : runPage(c.run_id, { behavior })}>${c.ref}</a>`;
  const columns = [
    { title: "Model", value: (c) => c.ref, cell: link, kind: "name" },
    {
      title: ranking.by[0].toUpperCase() + ranking.by.slice(1),
      value: (c) => c.score,
      cell: (c) => (ranking.by === "benchmark" ? result(c.score, c.error) : c.figure),
    },
    {
      title: "Why",
      value: (c) => c.why,
      cell: (c) => html`<${Prose} text=${c.why} />`,
      kind: "prose",
    },
  ];
  const refs = candidates.map((c) => (behavior ? `#${c.run_id}/${behavior}` : c.run_id));
  const compare =
    refs.length > 1 && html`<a href=${pageOf("compare", { run: refs })}>Compare these</a>`;
  return html`<${Card} title=${ranking.title} tools=${compare}>
    <${Table} name="models to consider" kind="stacked" columns=${columns} rows=${candidates} />
    ${ranking.remarks.map((remark) => html`<${Hint}>${remark}<//>`)}
    ${
      ranking.others.length > 0 &&
      html`<details><summary>${counted(ranking.others.length, "other run")}</summary>
        <${Table} name="other runs" kind="stacked" columns=${columns} rows=${ranking.others} />
      </details>`
    }
    ${
      drawn.lines.length > 0 &&
      html`<figure>
        <${Chart} title=${ranking.metric} ...${drawn} />
        <${Hint}>Bold: the steady level. Faint: as logged. A dot is the figure in the table. The legend gives the steady level where each curve ends, or at the cursor.<//>
      </figure>`
    }
    ${ranking.mattered.length > 0 && html`<h3>What mattered</h3><ul>${ranking.mattered.map((text) => html`<li><${Prose} text=${text} /></li>`)}</ul>`}
  <//>`;
}

function drawing(candidates) {
  const [lines, dots] = [[], []];
  const column = (points, at) => points.map((point) => Number(point[at]));
  candidates.forEach(({ ref, steady, logged, step, score, is_available }, colour) => {
    if (!steady.length) return;
    lines.push({
      // The line is the run's, and its end is not the checkpoint's figure.
      label: ref.replace(/@#?\d+$/, ""),
      colour,
      xs: column(steady, 0),
      ys: column(steady, 1),
      rawXs: column(logged, 0),
      raw: column(logged, 1),
    });
    if (step != null) dots.push({ x: Number(step), y: score, colour, isGone: !is_available });
  });
  return { lines, dots };
}

function Family({ family: { title, members } }) {
  const nodes = members.map((each) => ({
    id: String(each.run_id),
    text: each.origin,
    kind: each.is_candidate ? "chosen" : null,
    content: html`<${TargetLink} to=${each} />
      ${each.steady_score != null && html`<div>steady ${show(each.steady_score)}</div>`}
      <div class="faint">${each.origin}</div>`,
  }));
  const wires = members
    .filter((each) => each.parent_run_id != null)
    .map((each) => ({
      from: String(each.parent_run_id),
      to: String(each.run_id),
      kind: `${each.kind} ${each.is_inferred ? "inferred" : ""}`,
    }));
  const first = members.find((each) => each.is_candidate) ?? members[0];
  return html`<${Card} title=${title} tools=${html`<a href=${lineagePage(members[0].run_id)}>Lineage</a>`}>
    <${Graph} name=${title} nodes=${nodes} wires=${wires} inView=${String(first.run_id)} />
  <//>`;
}

const InUse = ({ aliases }) =>
  aliases.length > 0 &&
  html`<${Card} title="In use"><ul class="plain">
    ${aliases.map((each) => html`<li><${AliasBadge} name=${each.alias} /><${TargetLink} to=${each} /></li>`)}
  </ul><//>`;

function Concerns({ concerns }) {
  const item = ({ rule, severity, runs, findings: [first] }) => html`<li>
    <p><${Badge} text=${severity} /><a href=${pageOf("findings", { rule, severity: "warning" })}>${rule}: ${counted(runs, "run")}</a></p>
    <p class="small"><${TargetLink} to=${first} />: <${Prose} text=${first.message} /></p>
  </li>`;
  return html`<${Card} title="Findings that need action">
    ${concerns.length ? html`<ul class="plain">${concerns.map(item)}</ul>` : html`<${Hint}>None.<//>`}
  <//>`;
}

function Failures({ spending }) {
  const item = ({ cause, runs, hours, refs }) => html`<li>
    <p><code>${cause}</code>: ${counted(runs, "run")}${hours > 0 && `, ${duration(3600 * hours)}`}</p>
    <p class="faint small">${refs.length < runs && "Such as "}${refs.join(", ")}</p>
  </li>`;
  return html`<${Card} title="Failures">
    <p><${Prose} text=${spending.failed} /></p>
    <ul class="plain" aria-label="Causes of failure">${spending.failures.map(item)}</ul>
  <//>`;
}

function Spending({ spending }) {
  const columns = [
    {
      title: "Dead run",
      value: (r) => r.ref,
      cell: (r) => html`<${TargetLink} to=${r} />`,
      kind: "value",
    },
    { title: "Why", value: (r) => r.cause },
    { title: "Could go", value: (r) => r.size, cell: (r) => bytes(r.size) },
  ];
  return html`<${Card} title="Time and disk">
    <p><${Prose} text=${spending.time} /></p>
    <p><${Prose} text=${spending.disk} /></p>
    ${spending.dead_runs.length > 0 && html`<${Table} name="dead runs" columns=${columns} rows=${spending.dead_runs} />`}
  <//>`;
}
