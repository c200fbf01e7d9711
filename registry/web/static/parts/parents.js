// A run's parents with their evidence, and the means to correct them.

import { useState } from "preact/hooks";
import { behaviorRef, change } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { counted, percent, show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { getting, useAnswer } from "../lib/loading.js";
import { Badge, Card, Hint, TargetLink } from "./basics.js";
import { ActionButton, ChangeForm, Choice, Confirmed, TextField, useAction } from "./forms.js";

const KINDS = ["initialized", "resumed", "copied", "adapter", "merged", "converted"];

/** A parent that is one checkpoint needs no step. */
export function forkText(edge) {
  const isPlaced = edge.parent_step != null || edge.parent_checkpoint_id != null;
  const step = edge.parent_step == null ? "" : ` at ${show(edge.parent_step)}`;
  const weight = edge.weight == null ? "" : ` × ${show(edge.weight)}`;
  return edge.kind + (isPlaced ? step : " at an unknown step") + weight;
}

export const absence = (edge) => (edge.is_external ? "external" : "not found");

export const ParentLink = ({ edge }) =>
  edge.parent_run_id == null
    ? html`<code>${edge.reference}</code>${" "}<${Badge} text=${absence(edge)} kind="" />`
    : html`<${TargetLink} to=${{ run_id: edge.parent_run_id, behavior: edge.parent_behavior, ref: edge.parent_ref }} />`;

export const ChildLink = ({ edge }) =>
  html`<${TargetLink} to=${{ run_id: edge.child_run_id, behavior: edge.behavior, ref: edge.child_ref }} />`;

/** Of an edge, a suggestion or a denial. */
const ends = (tie) => ({
  child: behaviorRef(tie.child_run_id, tie.behavior),
  parent: tie.parent_run_id == null ? null : `#${tie.parent_run_id}`,
});

/**
 * Denies an edge, or removes one that a person has set. Give it the edge's `key`.
 * A reference that matches no run can only be denied with all the others.
 */
export function Deny({ edge, action, onPress }) {
  const refusal = "The parent was left as it is.";
  const send = (method) => () => {
    onPress?.();
    return change(method, ends(edge));
  };
  if (edge.certainty === "manual") {
    return html`<${Confirmed} verb="Remove this link" onConfirm=${() => action.run(refusal, send("reset_links"))}
      question="Every link that people have set from ${edge.child_ref} to ${edge.parent_ref} is erased." />`;
  }
  return html`<${ActionButton} action=${action} refusal=${refusal} work=${send("unlink")}>
    ${edge.parent_run_id == null ? "Deny all parents" : "Deny this parent"}
  <//>`;
}

export const UndoDenial = ({ denial, action }) => html`
  <${ActionButton} action=${action} refusal="It is still denied." work=${() => change("reset_links", ends(denial))}>
    Undo the denial
  <//>`;

export function Accept({ suggestion, action, onPress, ...more }) {
  const accept = () => {
    onPress?.();
    const { child, parent } = ends(suggestion);
    const saved = `${parent}@#${suggestion.parent_checkpoint_id}`;
    return change("link", { child, parent: saved, kind: suggestion.kind, reason: "a suggestion" });
  };
  return html`<${ActionButton} action=${action} refusal="The parent was not set." work=${accept} ...${more}>
    Accept this parent
  <//>`;
}

export function SuggestedParents({ suggestions, action }) {
  const item = (each) => html`<li key=${each.parent_checkpoint_id} class="row">
    <span class="grow">
      <${Badge} text="suggested" />
      <${TargetLink} to=${{ run_id: each.parent_run_id, checkpoint_id: each.parent_checkpoint_id, ref: each.parent_ref }} />${" "}
      <span class="faint">${percent(each.distance)} away</span>
    </span>
    <${Accept} suggestion=${each} action=${action} class="small" aria-label="Accept this parent: ${each.parent_ref}" />
  </li>`;
  return (
    suggestions.length > 0 &&
    html`<${Hint}>These have the nearest weights, which is no proof.<//>
      <ul class="plain">${suggestions.map(item)}</ul>`
  );
}

export function Parents({ subject }) {
  const action = useAction();
  const near = useAnswer(
    getting("page/family", { ref: subject.ref, direction: "ancestors", limit: 20 }),
  );
  const own = (ties = []) =>
    ties.filter((each) => behaviorRef(each.child_run_id, each.behavior) === subject.ref);
  const item = (edge) => html`<li key=${edge.edge_id}>
    <p><${ParentLink} edge=${edge} />${" "}${forkText(edge)}${" "}<${Badge} text=${edge.certainty} /></p>
    <p><code class="faint">${edge.evidence}</code></p>
    <${Deny} edge=${edge} action=${action} />
  </li>`;
  const denied = (denial) => html`<li key="denied ${denial.parent_run_id}" class="row">
    <span class="grow"><${Badge} text="denied" />${denial.parent_ref ?? "every parent"}</span>
    <${UndoDenial} denial=${denial} action=${action} />
  </li>`;
  return html`<${Card} title="Parents">
    ${!subject.parents.length && html`<${Hint}>None is on record.<//>`}
    <ul class="plain">${own(near.data?.denied).map(denied)}${subject.parents.map(item)}</ul>
    <${SuggestedParents} suggestions=${own(near.data?.suggested)} action=${action} />
    <details>
      <summary>Correct them</summary>
      <${LinkForm} child=${subject.ref} parents=${subject.parents} action=${action} />
      <p><${ActionButton} action=${action} refusal="Nothing was reset." work=${() => change("reset_links", { child: subject.ref })}>
        Reset to what the files say
      <//></p>
    </details>
    ${action.outcome}
  <//>`;
}

function LinkForm({ child, parents, action }) {
  const parent = useDraft(`parent ${child}`);
  const step = useDraft(`fork step ${child}`);
  const why = useDraft(`link reason ${child}`);
  const [kind, setKind] = useState(KINDS[0]);
  const send = () =>
    change("link", {
      child,
      parent: parent.text.trim(),
      kind,
      step: step.text ? Number(step.text) : null,
      reason: why.text,
    });
  const those = counted(parents.length, "parent");
  const [verb, effect] = !parents.length
    ? ["Set parent"]
    : parents[0].certainty === "manual"
      ? ["Add parent", `This adds to the ${those} that people have set.`]
      : ["Replace parents", `This replaces the ${those} that the files give.`];
  return html`${effect && html`<${Hint}>${effect}<//>`}
    <${ChangeForm} action=${action} drafts=${[parent, step, why]} send=${send} verb=${verb} refusal="The parent was not set.">
      <${TextField} label="Parent" draft=${parent} placeholder="a run, or run@step" required />
      <${TextField} label="Fork step, if no checkpoint is on record" draft=${step} inputmode="numeric" pattern="[0-9]{1,15}" />
      <${TextField} label="Reason" draft=${why} />
      <${Choice} label="Kind" options=${KINDS} value=${kind} onChoose=${setKind} />
    <//>`;
}
