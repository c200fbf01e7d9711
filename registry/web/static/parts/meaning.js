// A REF such as @production or run@best can come to mean something else while it is on screen.
// The view then keeps to what it showed, so that no control or typed text changes its target.

import { useReducer, useRef } from "preact/hooks";
import { asRef } from "../lib/address.js";
import { behaviorRef, idRef } from "../lib/api.js";
import { html } from "../lib/html.js";
import { getting, useAnswer } from "../lib/loading.js";
import { Badge } from "./basics.js";
import { Button } from "./forms.js";

const checkpointOf = (saved) => ({ id: idRef(saved), name: saved.ref });

/** For each route, what its answer is about: an `id` that is a lasting REF, and a `name`. */
const SUBJECTS = {
  "page/story": (story) => checkpointOf(story.checkpoint),
  "page/run": ({ run, selected, names_behavior }) =>
    selected?.checkpoint
      ? checkpointOf(selected.checkpoint)
      : { id: behaviorRef(run.run_id, names_behavior && run.behavior), name: run.ref },
};

/**
 * Loads what `named` meant when the view opened. Show `notice`, which offers its new meaning if it
 * has one, and give the view the `key`.
 */
export function useFirstMeaning(route, named) {
  const [, redraw] = useReducer((count) => count + 1, 0);
  const shown = useRef(null);
  const subjectOf = (answer) => answer?.data && SUBJECTS[route](answer.data);
  const current = useAnswer(named && getting(route, { ref: asRef(named) }));
  const [first, now] = [subjectOf(shown.current), subjectOf(current)];
  const hasMoved = named && first && (now ? now.id !== first.id : current.error?.code);
  const kept = useAnswer(hasMoved ? getting(route, { ref: first.id }) : null);
  const answer = hasMoved ? (kept.isFresh ? kept : shown.current) : current;
  if (answer.isFresh && answer.data) shown.current = answer;
  const follow = () => {
    shown.current = null;
    redraw();
  };
  const notice =
    hasMoved &&
    html`<p role="status">
      <${Badge} text="changed" kind="warning" />
      ${named} ${now ? `now means ${now.name}` : "no longer means this"}. This page is still about ${first.name}.${" "}
      ${now && html`<${Button} class="small" onClick=${follow}>Show ${now.name}<//>`}
    </p>`;
  return { answer, notice, key: subjectOf(answer)?.id };
}
