// Which checkpoints are in use, which lead each benchmark, and which are kept.

import { go, here } from "../lib/address.js";
import { allPages, call, inProject } from "../lib/api.js";
import { better, bytes, when } from "../lib/format.js";
import { html } from "../lib/html.js";
import { calling, useAnswer } from "../lib/loading.js";
import { Aliases } from "../parts/aliases.js";
import { Badge, Card, Heading, Hint, Loaded, TargetLink } from "../parts/basics.js";
import { Choice, Toggle } from "../parts/forms.js";
import { AliasBadge, on } from "../parts/labels.js";
import { PAGE, serverPaging, Table } from "../parts/table.js";

const CHECKPOINT = {
  title: "Checkpoint",
  value: (row) => row.ref,
  cell: (row) => html`<${TargetLink} to=${row} />`,
  kind: "name",
};

export function Models({ search, project }) {
  const benchmarks = useAnswer(calling("benchmarks"));
  const boards = ({ items }) =>
    items.length
      ? html`<${Leaderboard} benchmarks=${items} search=${search} project=${project} />`
      : html`<${Card} title="Leaderboards">
          <${Hint}>No checkpoint has a result yet. Record one on a checkpoint's panel, or with <code>registry score</code>.<//>
        <//>`;
  return html`
    <${Heading} title="Models" />
    <${Loaded} answer=${benchmarks}>${boards}<//>
    <${Aliases} />
    <${Vault} />`;
}

function Leaderboard({ benchmarks, search, project }) {
  const { benchmark, direction } =
    benchmarks.find((each) => each.benchmark === search.get("benchmark")) ?? benchmarks[0];
  const asked = { benchmark, missing: search.has("missing"), where: inProject(project) ?? null };
  const answer = useAnswer(
    calling("leaderboard", { ...asked, limit: PAGE, cursor: search.get("cursor") }),
  );
  const aliases = useAnswer(calling("aliases")).data?.items ?? [];
  const marks = (row) => html`
    ${on(aliases, row.checkpoint_id).map((each) => html`<${AliasBadge} name=${each.alias} />`)}
    ${!row.is_available && html`<${Badge} text="not on disk" />`}`;
  const columns = [
    { ...CHECKPOINT, cell: (row) => html`<${TargetLink} to=${row} />${" "}${marks(row)}` },
    { title: "Result", value: (row) => row.value },
    { title: "Standard error", value: (row) => row.standard_error },
    { title: "Available", value: (row) => row.is_available, isHidden: true },
    { title: "Measured by", value: (row) => row.actor ?? row.source, kind: "minor" },
    {
      title: "When (UTC)",
      value: (row) => row.created_at,
      cell: (row) => when(row.created_at),
      kind: "short minor",
    },
  ];
  const loadAll = async () => ({
    items: await allPages((page) => call("leaderboard", { ...asked, ...page })),
  });
  const tools = html`<span class="faint grow">${direction ? better(direction) : "Its direction is unknown."}</span>
    <${Choice} label="Benchmark" options=${benchmarks.map((each) => each.benchmark)} value=${benchmark}
      onChoose=${(chosen) => go(here({ benchmark: chosen, cursor: null }))} />
    <${Toggle} label="Still to evaluate" isOn=${asked.missing} onToggle=${(missing) => go(here({ missing, cursor: null }))} />`;
  return html`<${Card} title="Leaderboard" tools=${tools}><${Loaded} answer=${answer}>
    ${({ items }) =>
      items.length
        ? html`<div><${Table} name="leaderboard" columns=${columns} rows=${items} paging=${serverPaging(search, answer)} loadAll=${loadAll} /></div>`
        : html`<${Hint}>No such checkpoint${project && ` in ${project}`}.<//>`}
  <//><//>`;
}

function Vault() {
  const columns = [
    CHECKPOINT,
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
