// Which checkpoints are in use, which lead each benchmark, and which are kept.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { go, here, modelPage } from "../lib/address.js";
import { allPages, call, change, idRef, inProject } from "../lib/api.js";
import { better, bytes, result, when } from "../lib/format.js";
import { html } from "../lib/html.js";
import { calling, useAnswer } from "../lib/loading.js";
import { Aliases } from "../parts/aliases.js";
import { Badge, Card, Cautions, Heading, Hint, Loaded, TargetLink } from "../parts/basics.js";
import { ActionButton, Button, Choice, Toggle, useAction } from "../parts/forms.js";
import { AliasBadge, AliasForm, on } from "../parts/labels.js";
import { ModelSearch } from "../parts/model-search.js";
import { PAGE, serverPaging, Table } from "../parts/table.js";

const CHECKPOINT = {
  title: "Checkpoint",
  value: (row) => row.ref,
  cell: (row) => html`<a href=${modelPage(idRef(row))}>${row.ref}</a>`,
  kind: "name",
};

export function Models({ search, project }) {
  const benchmarks = useAnswer(calling("benchmarks", { where: inProject(project) ?? null }));
  const wanted = search.get("benchmark");
  const absent = (items) =>
    wanted &&
    !items.some((each) => each.benchmark === wanted) &&
    html`<${Cautions} texts=${[`No checkpoint${project ? ` in ${project}` : ""} has a result on ${wanted}. This is another benchmark.`]} />`;
  const boards = ({ items }) =>
    benchmarks.isLoading
      ? null
      : items.length
        ? html`${absent(items)}<${Leaderboard} benchmarks=${items} search=${search} project=${project} />`
        : html`<${Card} title="Leaderboards">
          <${Hint}>No checkpoint${project && ` in ${project}`} has a result yet. Record one on a checkpoint's panel, or with <code>registry score</code>.<//>
        <//>`;
  return html`
    <${Heading} title="Models" />
    <${ModelSearch} search=${search} project=${project} />
    <${Loaded} answer=${benchmarks}>${boards}<//>
    <${Aliases} />
    <${Vault} />`;
}

function Leaderboard({ benchmarks, search, project }) {
  const { benchmark, direction } =
    benchmarks.find((each) => each.benchmark === search.get("benchmark")) ??
    benchmarks.find((each) => each.direction) ??
    benchmarks[0];
  const [promoted, setPromoted] = useState(null);
  const asked = { benchmark, missing: search.has("missing"), where: inProject(project) ?? null };
  const answer = useAnswer(
    direction || asked.missing
      ? calling("leaderboard", { ...asked, limit: PAGE, cursor: search.get("cursor") })
      : null,
  );
  const aliases = useAnswer(calling("aliases")).data?.items ?? [];
  const marks = (row) => html`
    ${on(aliases, row.checkpoint_id).map((each) => html`<${AliasBadge} name=${each.alias} />`)}
    ${!row.is_available && html`<${Badge} text="not on disk" />`}
    ${row.weights_finite === false && html`<${Badge} text="NaN weights" kind="error" />`}`;
  const columns = [
    { title: "Rank", value: (row) => row.rank },
    { ...CHECKPOINT, cell: (row) => html`${CHECKPOINT.cell(row)}${" "}${marks(row)}` },
    {
      title: "Result",
      value: (row) => row.value,
      cell: (row) => result(row.value, row.standard_error),
    },
    { title: "Standard error", value: (row) => row.standard_error, isHidden: true },
    { title: "Available", value: (row) => row.is_available, isHidden: true },
    {
      title: "Measured by",
      value: (row) => row.actor ?? row.source?.split("/").at(-1),
      kind: "minor",
    },
    {
      title: "When (UTC)",
      value: (row) => row.created_at,
      cell: (row) => when(row.created_at),
      kind: "short minor",
    },
    {
      title: "Promote",
      head: html`<span class="unseen">Promote</span>`,
      cell: (row) =>
        html`<${Button} class="small" aria-label="Promote ${row.ref}" onClick=${() => setPromoted(row)}>Promote<//>`,
    },
  ];
  const loadAll = async () => ({
    items: await allPages((page) => call("leaderboard", { ...asked, ...page })),
  });
  const tools = html`<span class="faint grow">${direction ? better(direction) : "Its direction is unknown."}</span>
    <${Choice} label="Benchmark" options=${benchmarks.map((each) => each.benchmark)} value=${benchmark}
      onChoose=${(chosen) => go(here({ benchmark: chosen, cursor: null }))} />
    <${Toggle} label="Still to evaluate" isOn=${asked.missing} onToggle=${(missing) => go(here({ missing, cursor: null }))} />`;
  if (!direction && !asked.missing)
    return html`<${Card} title="Leaderboard" tools=${tools}><${Direction} benchmark=${benchmark} /><//>`;
  return html`<${Card} title="Leaderboard" tools=${tools}>
    ${promoted && html`<${Promotion} key=${promoted.checkpoint_id} row=${promoted} onClose=${() => setPromoted(null)} />`}
    <${Loaded} answer=${answer}>
    ${({ items }) =>
      items.length
        ? html`<div><${Table} name="leaderboard" columns=${columns} rows=${items} paging=${serverPaging(search, answer)} loadAll=${loadAll} /></div>`
        : html`<${Hint}>No such checkpoint${project && ` in ${project}`}.<//>`}
  <//><//>`;
}

/** It keeps to the row that was pressed, however the board changes meanwhile. */
function Promotion({ row, onClose }) {
  const panel = useRef(null);
  useLayoutEffect(() => panel.current.querySelector("input").focus(), []);
  return html`<div class="panel" ref=${panel} role="group" aria-label="Promotion">
    <div class="row"><h3 class="grow">Promote ${row.ref}</h3><${Button} class="small" onClick=${onClose}>Close<//></div>
    ${row.weights_finite === false && html`<p><${Badge} text="NaN weights" kind="error" />It has NaN or infinite weights.</p>`}
    <${AliasForm} target=${idRef(row)} />
  </div>`;
}

function Direction({ benchmark }) {
  const action = useAction();
  const choice = (
    way,
  ) => html`<${ActionButton} action=${action} refusal="Its direction was not set."
    work=${() => change("set_direction", { benchmark, lower_is_better: way === "min" })}>Here, ${better(way)}<//>`;
  return html`<${Hint}>Its results cannot be ranked until someone says which way is better.<//>
    <p class="row">${["max", "min"].map(choice)}</p>
    ${action.outcome}`;
}

function Vault() {
  const columns = [
    { ...CHECKPOINT, cell: (kept) => html`<${TargetLink} to=${kept} />` },
    { title: "Size", value: (kept) => kept.size, cell: (kept) => bytes(kept.size) },
    { title: "Also on disk", value: (kept) => kept.on_disk },
    {
      title: "Kept by",
      value: (kept) => (kept.is_rescue ? "ingest --keep best" : kept.actor),
      kind: "minor",
    },
  ];
  return html`<${Card} title="In the vault"><${Loaded} answer=${useAnswer(calling("kept"))}>
    ${({ items }) =>
      items.length
        ? html`<div><${Table} name="kept checkpoints" columns=${columns} rows=${items} /></div>`
        : html`<${Hint}>Nothing is kept. A checkpoint's panel keeps it safe from a trainer that prunes.<//>`}
  <//><//>`;
}
