// What was typed and not yet sent. It stays, with its caret, through any change of the view.

import { useLayoutEffect, useRef } from "preact/hooks";
import { Store, useStore } from "./store.js";

export const drafts = new Store({}, "drafts");
/** The texts that were sent and are not answered yet, as [key, text]. */
const unanswered = new Store([], "unanswered");

function keep(key, draft) {
  const { [key]: _, ...others } = drafts.value;
  drafts.set(draft ? { ...others, [key]: draft } : others);
}

/** Brings a text back, before whatever has been typed since. */
function restore(key, earlier) {
  const both = [earlier, drafts.value[key]?.text].filter(Boolean).join(" ");
  keep(key, both ? { text: both, caret: [both.length, both.length] } : null);
}

// A reload has cut these requests off, and nobody knows whether they arrived.
for (const [key, text] of unanswered.value.toReversed()) restore(key, text);
unanswered.set([]);

/** Frees the fields while `work` runs. Their texts come back if it fails, or after a reload. */
export function whileSending(fields, work) {
  const entries = fields.map(({ key, text }) => [key, text]);
  unanswered.set([...unanswered.value, ...entries]);
  for (const field of fields) field.clear();
  const giveBack = (error) => {
    for (const entry of entries) restore(...entry);
    throw error;
  };
  const forget = () => unanswered.set(unanswered.value.filter((each) => !entries.includes(each)));
  return () => work().catch(giveBack).finally(forget);
}

/** `inForce` is what the field shows while it has no draft. Spread `props` onto its input. */
export function useDraft(key, inForce = "") {
  const draft = useStore(drafts)[key];
  const text = draft?.text ?? inForce;
  const ref = useRef(null);
  useLayoutEffect(() => {
    const caret = drafts.value[key]?.caret;
    if (caret) ref.current?.setSelectionRange(...caret);
  }, [key]);
  useLayoutEffect(() => {
    if (draft?.text === inForce) keep(key, null);
  }, [key, draft, inForce]);
  const onInput = ({ target }) =>
    keep(key, {
      text: target.value,
      caret: [target.selectionStart, target.selectionEnd],
      basis: drafts.value[key]?.basis ?? inForce,
    });
  const onMove = (event) => drafts.value[key] && onInput(event);
  return {
    key,
    text,
    isEdited: text !== inForce,
    clear: () => keep(key, null),
    /** What was in force when typing began. `rebase` takes note of what is in force now. */
    basis: draft?.basis ?? inForce,
    rebase: (basis) => drafts.value[key] && keep(key, { ...drafts.value[key], basis }),
    props: { ref, value: text, onInput, onKeyUp: onMove, onClick: onMove, autocomplete: "off" },
  };
}
