// The tags, aliases and notes of one target: a run, or one of its checkpoints.

import { modelPage } from "../lib/address.js";
import { call, change, idRef, Refusal } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { when } from "../lib/format.js";
import { html } from "../lib/html.js";
import { calling, useAnswer } from "../lib/loading.js";
import { Badge } from "./basics.js";
import { ActionButton, ChangeForm, Confirmed, TextArea, TextField, useAction } from "./forms.js";

export const on = (rows, checkpointId) => rows.filter((row) => row.checkpoint_id === checkpointId);

export const Tag = ({ text }) => html`<${Badge} kind="tag" text=${text} />`;
export const AliasBadge = ({ name }) =>
  html`<a class="badge alias" href=${modelPage(`@${name}`)} title="An alias">@${name}</a>`;

/** `checkpointId` is null for the run itself. */
export const LabelBadges = ({ details, checkpointId }) => html`
  ${on(details.aliases, checkpointId).map((each) => html`<${AliasBadge} name=${each.alias} />`)}
  ${on(details.tags, checkpointId).map((each) => html`<${Tag} text=${each.text} />`)}`;

export function Labels({ details, checkpointId }) {
  const ref = idRef({ run_id: details.run.run_id, checkpoint_id: checkpointId });
  return html`
    <${Tags} target=${ref} tags=${on(details.tags, checkpointId)} />
    <${Aliases} target=${ref} aliases=${on(details.aliases, checkpointId)} />
    <${Notes} target=${ref} notes=${on(details.notes, checkpointId)} />`;
}

function Tags({ target, tags }) {
  const [action, draft] = [useAction(), useDraft(`tag ${target}`)];
  const chip = ({ text }) => html`<span key=${text} class="chip">
    <${Tag} text=${text} />
    <${ActionButton} aria-label="Remove the tag ${text}" action=${action} refusal="The tag was not removed."
      work=${() => change("untag", { ref: target, tags: [text] })}>×<//>
  </span>`;
  return html`<div class="labels">
    <div>${tags.map(chip)}</div>
    <${ChangeForm} action=${action} drafts=${[draft]} verb="Add tag" refusal="The tag was not added."
      send=${() => change("tag", { ref: target, tags: [draft.text.trim()] })}>
      <${TextField} label="New tag" draft=${draft} required />
    <//>
    ${action.outcome}
  </div>`;
}

function Notes({ target, notes }) {
  const [action, draft] = [useAction(), useDraft(`note ${target}`)];
  const remove = (note_id) =>
    action.run("The note was not removed.", () => change("remove_note", { note_id }));
  const add = async () => {
    const { note_id } = await change("note", { ref: target, text: draft.text, once: true });
    const isRepeat = notes.some((note) => note.note_id === note_id);
    return { warnings: isRepeat ? ["You have added this note before. It is kept once."] : [] };
  };
  const item = (note) => html`<li key=${note.note_id}>
    <p class="note">${note.text}</p>
    <div class="row">
      <span class="faint small grow">${[note.actor, when(note.created_at)].filter(Boolean).join(", ")}</span>
      <${Confirmed} verb="Remove note" question="For good?" onConfirm=${() => remove(note.note_id)} />
    </div>
  </li>`;
  return html`<div class="labels">
    ${notes.length > 0 && html`<ul class="plain">${notes.map(item)}</ul>`}
    <${ChangeForm} action=${action} drafts=${[draft]} verb="Add note" refusal="The note was not added." send=${add}>
      <${TextArea} label="New note" draft=${draft} class="prose-field" rows="2" required />
    <//>
    ${action.outcome}
  </div>`;
}

/** Explains a refusal that is due to the alias no longer meaning `shown`. */
async function unlessMoved(name, shown, error) {
  const [now] = error.code === "conflict" ? (await call("aliases", { name })).items : [shown];
  if (now?.set_at === shown?.set_at) throw error;
  const message = `${name} ${now ? `now means ${now.ref}` : "was removed meanwhile"}. Look at that first.`;
  throw new Refusal(error.status, { message });
}

/** The alias and checkpoint that the user has been warned of, and may now insist on. */
let warnedOf = null;

/** Only if the alias still means what the user was shown: `current`, or nothing. */
export async function setAlias(name, ref, current) {
  // What is wrong with the REF itself, setting the alias will say.
  const { checkpoint } = await call("resolve", { ref }).catch(() => ({}));
  if (checkpoint?.weights_finite === false && warnedOf !== `${name} ${checkpoint.ref}`) {
    warnedOf = `${name} ${checkpoint.ref}`;
    const message = `${checkpoint.ref} has NaN or infinite weights. Press again to use it all the same.`;
    throw new Refusal(409, { message });
  }
  const condition = current ? { expect: idRef(current) } : { if_unset: true };
  return change("alias", { name, ref, ...condition }).catch((error) =>
    unlessMoved(name, current, error),
  );
}

export function RemoveAlias({ alias, action }) {
  const remove = () =>
    change("unalias", { name: alias.alias, expect: idRef(alias) }).catch((error) =>
      unlessMoved(alias.alias, alias, error),
    );
  return html`<${Confirmed} verb="Remove alias" question="Whatever fetches it will fail."
    onConfirm=${() => action.run("The alias was not removed.", remove)} />`;
}

function Aliases({ target, aliases }) {
  const action = useAction();
  const item = (each) => html`<div key=${each.alias} class="row">
    <span class="grow"><${AliasBadge} name=${each.alias} /></span>
    <${RemoveAlias} alias=${each} action=${action} />
  </div>`;
  return html`<div class="labels">${aliases.map(item)}${action.outcome}<${AliasForm} target=${target} /></div>`;
}

/** Gives a target a new alias, or moves one to it. */
export function AliasForm({ target }) {
  const [action, draft] = [useAction(), useDraft(`alias ${target}`)];
  const all = useAnswer(calling("aliases")).data?.items ?? [];
  const name = draft.text.trim().replace(/^@/, "");
  const current = all.find((each) => each.alias === name);
  return html`
    <${ChangeForm} action=${action} drafts=${[draft]} verb=${current ? "Move alias" : "Set alias"}
      refusal="The alias was left as it is." send=${() => setAlias(name, target, current)}>
      <${TextField} label="Alias" draft=${draft} list="aliases${target}" placeholder="production" required />
      <datalist id="aliases${target}">${all.map((each) => html`<option value=${each.alias} />`)}</datalist>
    <//>
    ${current && html`<p class="faint">It now means ${current.ref}.</p>`}
    ${action.outcome}`;
}
