// A run's parents with their evidence, and the means to correct them.

import { useState } from "preact/hooks";
import { behaviorRef, change } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Badge, Card, Hint, TargetLink } from "./basics.js";
import { Button, ChangeForm, Choice, TextField, useAction } from "./forms.js";

const KINDS = ["initialized", "resumed", "copied", "adapter", "merged", "converted"];

export const forkText = (edge) =>
  `${edge.kind} at ${edge.parent_step == null ? "an unknown step" : show(edge.parent_step)}`;
export const absence = (edge) => (edge.is_external ? "external" : "not found");

export const ParentLink = ({ edge }) =>
  edge.parent_run_id == null
    ? html`<code>${edge.reference}</code>${" "}<${Badge} text=${absence(edge)} kind="" />`
    : html`<${TargetLink} to=${{ run_id: edge.parent_run_id, behavior: edge.parent_behavior, ref: edge.parent_ref }} />`;

export const ChildLink = ({ edge }) =>
  html`<${TargetLink} to=${{ run_id: edge.child_run_id, behavior: edge.behavior, ref: edge.child_ref }} />`;

/** A reference that matches no run can only be denied with all the others. */
export function Deny({ edge, action }) {
  const child = behaviorRef(edge.child_run_id, edge.behavior);
  const parent = edge.parent_run_id == null ? null : `#${edge.parent_run_id}`;
  const deny = () =>
    action.run("The parent was not denied.", () => change("unlink", { child, parent }));
  return html`<${Button} onClick=${deny}>${parent ? "Deny this parent" : "Deny all parents"}<//>`;
}

export function Parents({ subject }) {
  const action = useAction();
  const reset = () =>
    action.run("Nothing was reset.", () => change("reset_links", { child: subject.ref }));
  const item = (edge) => html`<li key=${edge.edge_id}>
    <p><${ParentLink} edge=${edge} />${" "}${forkText(edge)}${" "}<${Badge} text=${edge.certainty} /></p>
    <p><code class="faint">${edge.evidence}</code></p>
    <${Deny} edge=${edge} action=${action} />
  </li>`;
  return html`<${Card} title="Parents">
    ${subject.parents.length ? html`<ul class="plain">${subject.parents.map(item)}</ul>` : html`<${Hint}>None is on record.<//>`}
    <details>
      <summary>Correct them</summary>
      <${LinkForm} child=${subject.ref} action=${action} />
      <p><${Button} onClick=${reset}>Reset to what the files say<//></p>
    </details>
    ${action.outcome}
  <//>`;
}

function LinkForm({ child, action }) {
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
  return html`<${ChangeForm} action=${action} drafts=${[parent, step, why]} send=${send}
    verb="Set parent" refusal="The parent was not set.">
    <${TextField} label="Parent" draft=${parent} placeholder="a run, or run@step" required />
    <${TextField} label="Fork step, if no checkpoint is on record" draft=${step} inputmode="numeric" pattern="[0-9]{1,15}" />
    <${TextField} label="Reason" draft=${why} />
    <${Choice} label="Kind" options=${KINDS} value=${kind} onChoose=${setKind} />
  <//>`;
}
