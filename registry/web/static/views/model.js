// One model's whole story: where it came from, its results at each stage, its files and its aliases.

import { lineagePage, modelPage } from "../lib/address.js";
import { idRef } from "../lib/api.js";
import { better, counted, result, show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { showing, useAnswer } from "../lib/loading.js";
import { AliasList } from "../parts/aliases.js";
import {
  Badge,
  Card,
  Facts,
  Heading,
  Hint,
  Loaded,
  NoSuchRun,
  TargetLink,
} from "../parts/basics.js";
import { Files, stateBadges } from "../parts/checkpoints.js";
import { useAction } from "../parts/forms.js";
import { AliasBadge, AliasForm, on } from "../parts/labels.js";
import { useFirstMeaning } from "../parts/meaning.js";
import { absence, Deny, SuggestedParents } from "../parts/parents.js";
import { Table } from "../parts/table.js";

const MOST_RESULTS = 6;

export function Model({ named }) {
  const { answer, notice, key } = useFirstMeaning("page/story", named);
  if (answer.error) return html`<${NoSuchRun} error=${answer.error} page=${modelPage} />`;
  return html`${notice}<${Loaded} key=${key} answer=${answer}>${(story) => html`<${Found} story=${story} named=${named} />`}<//>`;
}

function Found({ story: { checkpoint: saved, stages, omitted }, named }) {
  const details = useAnswer(showing(`#${saved.run_id}`)).data;
  const action = useAction();
  const own = on(details?.aliases ?? [], saved.checkpoint_id).map((each) => each.alias);
  const asked = named.startsWith("@") ? [named.slice(1)] : [];
  const losses = stages.flatMap((stage) => stage.losses.map((loss) => ({ ...loss, stage })));
  const stage = (each) =>
    html`<${Stage} key=${each.ref} stage=${each} isLast=${each === stages.at(-1)} action=${action} />`;
  return html`
    <${Heading} title=${saved.ref}>
      <span class="grow">${own.map((name) => html`<${AliasBadge} name=${name} />`)}${stateBadges(saved)}</span>
      <${TargetLink} to=${saved} kind="button">Its run<//>
      <a class="button" href=${lineagePage(idRef(saved))}>Lineage</a>
    <//>
    <div class="split">
      <div class="stack">
        ${losses.length > 0 && html`<${Losses} losses=${losses} />`}
        <${Card} title="Where it came from">
          ${omitted > 0 && html`<${Hint}>${counted(omitted, "earlier edge")} are left out. Its lineage has them.<//>`}
          <ol class="stages" aria-label="Stages">${stages.map(stage)}</ol>
          ${action.outcome}
        <//>
        <${Results} stages=${stages} />
      </div>
      <div class="stack">
        <${Card} title="Aliases">
          <${AliasList} only=${[...asked, ...own]} />
          <${AliasForm} target=${idRef(saved)} />
        <//>
        <${Card} title="Files">
          ${saved.on_disk || saved.is_kept ? html`<${Files} saved=${saved} withHashes />` : html`<${Hint}>Its files are gone, and were not kept.<//>`}
        <//>
      </div>
    </div>`;
}

const lossText = ({ benchmark, before, after }) =>
  `${benchmark} went from ${result(before.value)} at ${before.ref} to ${result(after.value)}`;

const Losses = ({ losses }) => html`<${Card} title="Where a skill was lost">
  <ul class="plain">
    ${losses.map((loss) => html`<li><${Badge} text="lost" kind="error" /><b>${loss.stage.ref}</b>: ${lossText(loss)}.</li>`)}
  </ul>
  <${Hint}>Each is worse than at every nearest measured ancestor: by two standard errors, or else by a tenth.<//>
<//>`;

function Stage({ stage, isLast, action }) {
  const evidence = Map.groupBy(stage.parents, (edge) =>
    edge.evidence.replace(/ \(model \d+\)/, ""),
  );
  const parent = (edge) =>
    (edge.parent_ref ?? `${edge.reference} (${absence(edge)})`) +
    (edge.parent_step == null ? "" : `@${edge.parent_step}`) +
    (edge.weight == null ? "" : ` × ${show(edge.weight)}`);
  const origin = ([text, edges]) => html`<p>
    <${Badge} text=${edges[0].certainty} />${edges[0].kind === "adapter" ? "an adapter for" : `${edges[0].kind} from`}${" "}
    ${edges.map(parent).join(", ")}<br /><code class="faint">${text}</code>
  </p>`;
  const removal = (edge) => html`<div key=${edge.edge_id} class="row">
    <span class="faint">A person has set ${parent(edge)}.</span><${Deny} edge=${edge} action=${action} />
  </div>`;
  const results = stage.results.slice(0, MOST_RESULTS);
  const more = stage.results.length - results.length;
  return html`<li class=${stage.losses.length ? "lost" : isLast ? "chosen" : null}>
    <div class="row">
      <h3><${TargetLink} to=${stage} /></h3>
      <span class="faint grow">${stage.kind === "model" ? "not trained" : "trained"}${stage.dataset && ` on ${stage.dataset}`}</span>
      ${!isLast && stage.checkpoint_id != null && html`<a href=${modelPage(idRef(stage))} aria-label="The story of ${stage.ref}">Its story</a>`}
    </div>
    ${[...evidence].map(origin)}
    ${stage.parents.filter((edge) => edge.certainty === "manual").map(removal)}
    ${!stage.parents.length && html`<${Hint}>No parent is on record.<//>`}
    <${SuggestedParents} suggestions=${stage.suggested} action=${action} />
    <${Facts} of=${Object.fromEntries(results.map((each) => [each.benchmark, resultAt(stage, each)]))} />
    ${more > 0 && html`<${Hint}>And ${counted(more, "more result")}, in the table below.<//>`}
  </li>`;
}

/** A result that was measured on an earlier checkpoint of the run says so. */
function resultAt(stage, measured) {
  const isLost = stage.losses.some((loss) => loss.benchmark === measured.benchmark);
  const isEarlier = measured.checkpoint_id !== stage.checkpoint_id;
  return html`${result(measured.value, measured.standard_error)}${" "}
    ${isEarlier && html`<span class="faint">at step ${show(measured.step)}</span>${" "}`}
    ${isLost && html`<${Badge} text="lost" kind="error" />`}`;
}

function Results({ stages }) {
  const measured = stages.filter((stage) => stage.results.length);
  const benchmarks = new Map(
    measured.flatMap((stage) => stage.results.map((each) => [each.benchmark, each])),
  );
  const column = (stage) => {
    const own = (row) => stage.results.find((each) => each.benchmark === row.benchmark);
    return {
      title: stage.ref,
      value: (row) => own(row)?.value,
      cell: (row) => own(row) && resultAt(stage, own(row)),
    };
  };
  const name = (row) =>
    html`${row.benchmark}${row.direction && html`<div class="faint small">${better(row.direction)}</div>`}`;
  const columns = [
    { title: "Benchmark", value: (row) => row.benchmark, cell: name, kind: "metric pinned" },
    ...measured.map(column),
  ];
  return html`<${Card} title="Results at each stage">
    ${
      measured.length
        ? html`<${Table} name="results" columns=${columns} rows=${[...benchmarks.values()]} />`
        : html`<${Hint}>None is on record. Results come from lm-eval's files, or from <code>registry score</code>.<//>`
    }
  <//>`;
}
