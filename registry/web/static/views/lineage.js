// A run's family, with the evidence for the edge that is chosen, and suggested and denied parents.

import { useRef } from "preact/hooks";
import { adjust, go, here, lineagePage } from "../lib/address.js";
import { behaviorRef, idRef } from "../lib/api.js";
import { changed, counted, percent, show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { getting, useAnswer } from "../lib/loading.js";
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
import { Button, Choice, useAction } from "../parts/forms.js";
import { Graph } from "../parts/graph.js";
import { useFirstMeaning } from "../parts/meaning.js";
import {
  Accept,
  absence,
  ChildLink,
  Deny,
  forkText,
  ParentLink,
  UndoDenial,
} from "../parts/parents.js";

const DIRECTIONS = ["family", "ancestors", "descendants"];
/** How many of the nearest edges are drawn. The layout of more would hold the page up. */
const [AT_FIRST, AT_MOST] = [40, 320];
const CHANGES_IN_A_BOX = 2;
const LONGEST_CHANGE = 70;
const WIRES = {
  declared: "declared by a file",
  proven: "proven by arithmetic",
  inferred: "inferred",
  manual: "set by a person",
  suggested: "only suggested",
  denied: "denied",
};

export function Lineage({ search, named }) {
  const { answer, notice, key } = useFirstMeaning("page/run", named);
  if (answer.error) return html`<${NoSuchRun} error=${answer.error} page=${lineagePage} />`;
  return html`${notice}<${Loaded} key=${key} answer=${answer}>${(found) => html`<${Found} details=${found} search=${search} />`}<//>`;
}

function Found({ details: { run, behaviors, selected }, search }) {
  const saved = selected?.checkpoint;
  const names = behaviors.map((each) => each.behavior);
  const asked = names.find((name) => name === search.get("behavior"));
  const behavior = saved ? saved.behavior : (asked ?? run.behavior);
  const direction = DIRECTIONS.find((name) => name === search.get("show")) ?? "family";
  const most = Math.min(Math.max(Number.parseInt(search.get("most"), 10) || 0, AT_FIRST), AT_MOST);
  const ref = saved ? idRef(saved) : behaviorRef(run.run_id, behavior);
  const answer = useAnswer(getting("page/family", { ref, direction, limit: most }));
  const action = useAction();
  /** The edge that each graph opened with stays chosen, whatever others change meanwhile. */
  const openedWith = useRef({}).current;
  const choose = (name) => (value) => go(here({ [name]: value, edge: null }));
  const family = (found) => {
    const { edges, total } = found;
    const ties = tiesOf(found);
    if (!ties.length)
      return html`<${NoRelatives} run=${run} behavior=${behavior} direction=${direction} />`;
    const graph = `${ref} ${direction}`;
    const chosen = chosenTie(ties, search.get("edge") ?? openedWith[graph], run);
    if (chosen && answer.isFresh && !search.has("edge")) openedWith[graph] = keyOf(chosen);
    return html`<div class="split">
      <${Card}>
        <${Graph} name="Lineage" ...${drawing(ties, run, chosen)} inView=${String(run.run_id)} />
        <${Key} ties=${ties} />
        ${
          total > edges.length &&
          html`<div class="row foot">
            <span class="faint grow">The nearest ${edges.length} of ${counted(total, "edge")}. Open a run's lineage to go on from there.</span>
            ${most < AT_MOST && html`<${Button} onClick=${() => adjust({ most: 2 * most })}>Show more<//>`}
          </div>`
        }
      <//>
      ${chosen ? html`<${Evidence} tie=${chosen} action=${action} />` : html`<${Card} title="Evidence"><${Hint}>That edge is no longer on record. Choose one in the graph.<//><//>`}
    </div>`;
  };
  return html`
    <${Heading} title="Lineage of ${saved?.ref ?? run.ref}">
      <span class="grow">${saved && run.kind !== "model" && html`<a href=${lineagePage(run.run_id, behavior)}>The whole run's</a>`}</span>
      ${names.length > 1 && !saved && html`<${Choice} label="Behavior" options=${names} value=${behavior} onChoose=${choose("behavior")} />`}
      <${Choice} label="Show" options=${DIRECTIONS} value=${direction} onChoose=${choose("show")} />
    <//>
    ${action.outcome}
    <${Loaded} answer=${answer}>${family}<//>`;
}

/** Edges, suggestions and denials, each with a `certainty` that says which it is. */
const tiesOf = ({ edges, suggested, denied }) => [
  ...edges,
  ...suggested.map((each) => ({ ...each, certainty: "suggested", changes: [] })),
  ...denied.map((each) => ({ ...each, certainty: "denied", changes: [] })),
];

/** The address names the two runs, so that the choice outlasts a denial, and never moves on. */
const pairOf = (tie) => `${tie.child_run_id}-${tie.parent_run_id ?? ""}`;
const keyOf = (tie) => `${pairOf(tie)}-${tie.edge_id ?? ""}`;

function chosenTie(ties, key, run) {
  if (!key) return ties.find((tie) => tie.child_run_id === run.run_id) ?? ties[0];
  const samePair = ties.filter((tie) => key.startsWith(`${pairOf(tie)}-`));
  return samePair.find((tie) => keyOf(tie) === key) ?? samePair[0];
}

const NoRelatives = ({
  run,
  behavior,
  direction,
}) => html`<${Card} title="No ${direction} on record">
  <${Hint}>
    If the other run is in another folder, ingest that too. A parent can be set on${" "}
    <${TargetLink} to=${{ ...run, behavior }}>the run's page<//>.
  <//>
<//>`;

const parentId = (tie) => String(tie.parent_run_id ?? `edge ${tie.edge_id}`);
const hasParent = (tie) => tie.parent_run_id != null || tie.edge_id != null;
/** A suggestion's `parent_ref` names its checkpoint too. */
const parentRun = (tie) =>
  tie.certainty === "suggested" ? tie.parent_ref.replace(/@#?\d+$/, "") : tie.parent_ref;

function drawing(ties, run, chosen) {
  const boxes = new Map();
  // Of a run's suggestions, only the likeliest and the chosen one get a wire.
  const isLikeliest = (tie) =>
    tie ===
    ties.find((each) => each.certainty === "suggested" && each.child_run_id === tie.child_run_id);
  const wired = ties.filter(
    (tie) =>
      hasParent(tie) && (tie.certainty !== "suggested" || tie === chosen || isLikeliest(tie)),
  );
  for (const tie of wired) {
    if (!boxes.has(parentId(tie))) boxes.set(parentId(tie), { asParent: tie, from: [] });
  }
  for (const tie of ties) {
    const id = String(tie.child_run_id);
    boxes.set(id, { from: [...(boxes.get(id)?.from ?? []), tie] });
  }
  const origin = (
    tie,
    _,
    all,
  ) => html`<${Button} key=${keyOf(tie)} class="origin ${tie.certainty}" aria-pressed=${tie === chosen}
    aria-label="${tie.child_ref} from ${tie.parent_ref ?? tie.reference ?? "any run"}: ${summary(tie, [tie]).join(", ")}"
    onClick=${() => adjust({ edge: keyOf(tie) })}>${summary(tie, all).map((line) => html`<span>${line}</span>`)}<//>`;
  const nodes = [...boxes].map(([id, { asParent, from }]) => ({
    id,
    text: from.map((tie) => summary(tie, from)),
    kind:
      id === String(run.run_id)
        ? "chosen"
        : asParent && asParent.parent_run_id == null
          ? "absent"
          : null,
    content: asParent
      ? html`<${ParentLink} edge=${{ ...asParent, parent_ref: parentRun(asParent) }} />`
      : html`<${ChildLink} edge=${from[0]} />${from.map(origin)}`,
  }));
  const wire = (tie) => ({
    from: parentId(tie),
    to: String(tie.child_run_id),
    kind: `${tie.certainty} ${tie.edge_id ? tie.kind : ""} ${tie === chosen ? "chosen" : ""}`,
  });
  return { nodes, wires: wired.map(wire) };
}

/** The changes that say most come first: settings that both sides have, other than seeds. */
function summary(tie, ofTheChild) {
  if (tie.certainty === "denied") return [`denied: ${tie.parent_ref ?? "every parent"}`];
  if (tie.certainty === "suggested") return [`suggested: ${tie.parent_ref}`];
  const weight = (d) =>
    4 * /seed$/.test(d.key) +
    2 * (d.before == null || d.after == null) +
    (d.section !== "settings");
  const changes = ["merged", "converted"].includes(tie.kind) ? [] : tie.changes;
  const shown = changes.toSorted((a, b) => weight(a) - weight(b)).slice(0, CHANGES_IN_A_BOX);
  const more = changes.length - shown.length;
  const whose = ofTheChild.length > 1 ? `${tie.parent_ref ?? tie.reference}: ` : "";
  const isPlain = ["declared", "proven"].includes(tie.certainty);
  return [
    whose + forkText(tie) + (isPlain ? "" : ` (${tie.certainty})`),
    ...new Set(shown.map(briefly)),
    ...(more ? [`and ${counted(more, "more change")}`] : []),
  ];
}

function briefly(difference) {
  const key = difference.section === "settings" ? difference.key.split(".").at(-1) : difference.key;
  const text = changed({ ...difference, key });
  return text.length > LONGEST_CHANGE ? `${key} changed` : text;
}

/** What the kinds of wire in this graph mean. */
function Key({ ties }) {
  const kinds = Object.entries({ ...WIRES, merged: "a merge", converted: "a conversion" }).filter(
    ([kind]) => ties.some((tie) => tie.certainty === kind || (tie.edge_id && tie.kind === kind)),
  );
  const item = ([kind, text]) => html`<span class="faint small">
    <svg width="26" height="10" aria-hidden="true"><path class="sample ${kind}" d="M0 5H26" /></svg>${" "}${text}
  </span>`;
  return html`<div class="row foot">${kinds.map(item)}</div>`;
}

function Evidence({ tie, action }) {
  const stay = () => adjust({ edge: keyOf(tie) });
  const isDenied = tie.certainty === "denied";
  const parent =
    tie.parent_run_id != null
      ? html`<${ParentLink} edge=${tie} />`
      : isDenied
        ? "any"
        : absence(tie);
  const step =
    tie.parent_step != null ? show(tie.parent_step) : tie.parent_checkpoint_id ? "" : "unknown";
  // After a denial, the place of its button holds one that does nothing.
  return html`<${Card} title="Evidence">
    <p class="row">
      ${isDenied ? html`<${Button} isOff>This parent is denied<//>` : html`<${Deny} key=${keyOf(tie)} edge=${tie} action=${action} onPress=${stay} />`}
    </p>
    <div aria-live="polite">
      <${Facts} of=${{
        Child: html`<${ChildLink} edge=${tie} />`,
        Parent: parent,
        "Fork step": tie.edge_id && step,
        Kind: tie.edge_id && tie.kind,
        Weight: tie.weight,
        Certainty: html`<${Badge} text=${tie.certainty} />`,
        "Denied by": tie.actor,
        "As written": tie.reference,
      }} />
      ${tie.evidence && html`<p><code>${tie.evidence}</code></p>`}
      ${tie.distance != null && html`<p>Its weights are ${percent(tie.distance)} away. That is no proof: siblings are near too.</p>`}
    </div>
    <p class="row">
      ${isDenied && html`<${UndoDenial} denial=${tie} action=${action} />`}
      ${tie.certainty === "suggested" && html`<${Accept} suggestion=${tie} action=${action} onPress=${stay} />`}
    </p>
    <p class="row">
      <a href=${lineagePage(tie.child_run_id, tie.behavior)}>The child's lineage</a>
      ${tie.parent_run_id != null && html`<a href=${lineagePage(tie.parent_run_id, tie.parent_behavior)}>The parent's</a>`}
    </p>
    ${tie.changes.length > 0 && html`<h3>Changed</h3><ul class="plain scroll tall" tabindex="0">${tie.changes.map((d) => html`<li><code>${changed(d)}</code></li>`)}</ul>`}
  <//>`;
}
