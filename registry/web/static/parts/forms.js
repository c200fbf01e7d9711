// Controls, and what happens between pressing one and the server's answer.

import { useRef, useState } from "preact/hooks";
import { go, here } from "../lib/address.js";
import { useDraft, whileSending } from "../lib/drafts.js";
import { html } from "../lib/html.js";
import { reloaded } from "../lib/loading.js";
import { Cautions, Failure } from "./basics.js";

export const Field = ({ label, kind = "grow", children }) =>
  html`<label class=${kind}>${label}${children}</label>`;

export const TextField = ({ label, draft, kind, ...more }) =>
  html`<${Field} label=${label} kind=${kind}><input ...${draft.props} ...${more} /><//>`;

/** Enter starts a new line, and Ctrl+Enter sends the form. */
export function TextArea({ label, draft, ...more }) {
  const onKeyDown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.form.requestSubmit();
  return html`<${Field} label=${label}>
    <textarea aria-label=${label} onKeyDown=${onKeyDown} ...${draft.props} ...${more}></textarea>
  <//>`;
}

/** `options` are values, or [value, text]. */
export function Choice({ label, options, value, onChoose }) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  return html`<${Field} label=${label} kind="inline">
    <select aria-label=${label} value=${value} onChange=${(event) => onChoose(event.target.value)}>
      ${pairs.map(([each, text]) => html`<option value=${each}>${text}</option>`)}
    </select>
  <//>`;
}

export const Toggle = ({ label, isOn, onToggle }) => html`
  <label class="inline">
    <input type="checkbox" checked=${isOn} onChange=${(event) => onToggle(event.target.checked)} />
    ${label}
  </label>`;

/** Unlike a disabled one, a button that is off keeps the focus. */
export const Button = ({ isOff, onClick, children, ...more }) => html`
  <button type="button" aria-disabled=${isOff ? "true" : null} onClick=${isOff ? null : onClick} ...${more}>
    ${children}
  </button>`;

/**
 * Does one piece of work at a time, and stays busy until the view shows the result. Meanwhile `run`
 * does nothing, and `queue` waits its turn.
 * `refusal` begins the message if the work fails. Show `outcome` nearby: it has that message,
 * or the answer's warnings.
 */
export function useAction() {
  const [state, setState] = useState({});
  const line = useRef({ waiting: 0, last: Promise.resolve() }).current;
  function queue(refusal, work) {
    if (!line.waiting++) setState({ isBusy: true });
    line.last = line.last
      .then(work)
      .then(
        (answer) => ({ warnings: answer?.warnings }),
        (error) => ({ error, refusal }),
      )
      .then(async (outcome) => {
        if (!outcome.error && line.waiting === 1) await reloaded();
        const isBusy = --line.waiting > 0;
        setState((before) => ({ ...before, ...outcome, isBusy }));
      });
  }
  const run = (refusal, work) => line.waiting || queue(refusal, work);
  const outcome = html`
    <${Failure} error=${state.error} refusal=${state.refusal} />
    <${Cautions} texts=${state.warnings} />`;
  return { run, queue, outcome, isBusy: state.isBusy };
}

/** A double click is one press: its second half might land on what has taken this one's place. */
export const ActionButton = ({ action, refusal, work, children, ...more }) => html`
  <${Button} isOff=${action.isBusy} onClick=${(event) => event.detail < 2 && action.run(refusal, work)} ...${more}>
    ${children}
  <//>`;

export const submitting = (work) => (event) => {
  event.preventDefault();
  work();
};

/** Its fields are free for the next entry at once. Their `drafts` come back if `send` fails. */
export function ChangeForm({ action, refusal, send, drafts, verb, children }) {
  const submit = () => action.queue(refusal, whileSending(drafts, send));
  return html`<form class="row fields" onSubmit=${submitting(submit)}>
    ${children}
    <button>${verb}</button>
    ${action.isBusy && html`<span class="faint sending" role="status">Sending…</span>`}
  </form>`;
}

/** For what cannot be undone: the first press only asks. */
export function Confirmed({ verb, question, onConfirm, ...more }) {
  const [isAsking, setAsking] = useState(false);
  const press = () => {
    setAsking(!isAsking);
    if (isAsking) onConfirm();
  };
  return html`<span class="row">
    ${isAsking && html`<span role="alert">${question}</span>`}
    <${Button} class=${isAsking ? "danger" : ""} onClick=${(event) => event.detail < 2 && press()} ...${more}>
      ${isAsking ? `Yes, ${verb.toLowerCase()}` : verb}
    <//>
    ${isAsking && html`<${Button} onClick=${() => setAsking(false)}>Cancel<//>`}
  </span>`;
}

/** Puts its `fields` into the address, each under its `name`. They must be the same each time. */
export function ParameterForm({ view, search, fields, verb, also, children }) {
  // A draft belongs to the value that it was typed over, so that a link shows its own.
  const inForce = fields.map(({ name }) => search.get(name) ?? "");
  const drafts = fields.map(({ name }, at) =>
    useDraft(`${view} ${name} ${inForce[at]}`, inForce[at]),
  );
  const discard = () => {
    for (const draft of drafts) draft.clear();
  };
  const submit = (event) => {
    event.preventDefault();
    discard();
    go(here({ ...Object.fromEntries(new FormData(event.target)), cursor: null, ...also }));
  };
  const unapplied = fields.flatMap(({ label }, at) =>
    drafts[at].isEdited
      ? html`${label.replace(/ \(.*/, "")}: ${inForce[at] ? html`<code>${inForce[at]}</code>` : "none"}.${" "}`
      : [],
  );
  return html`<div>
    <form class="row fields" role="search" onSubmit=${submit}>
      ${fields.map((field, at) => html`<${TextField} draft=${drafts[at]} id=${field.name} class=${drafts[at].isEdited ? "edited" : null} ...${field} />`)}
      ${children}
      <button class="primary">${verb}</button>
    </form>
    <p class="unapplied small" role="status">
      ${unapplied.length > 0 && html`<b>Not applied yet.</b> In force below: ${unapplied}<${Button} class="small" onClick=${discard}>Undo my changes<//>`}
    </p>
  </div>`;
}

/** A page that came over plain HTTP has no clipboard, so there the text is only selected. */
export function Copyable({ what, text }) {
  const [copied, setCopied] = useState(null);
  const code = useRef(null);
  const copy = async () => {
    getSelection().selectAllChildren(code.current);
    await navigator.clipboard?.writeText(text);
    setCopied(navigator.clipboard ? text : null);
  };
  return html`<span class="copyable">
    <code ref=${code}>${text}</code>
    <${Button} class="small" aria-label="Copy ${what}" onClick=${copy}>
      ${copied === text ? "Copied" : navigator.clipboard ? "Copy" : "Select"}
    <//>
  </span>`;
}
