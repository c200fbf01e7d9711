// Giving a token, changing it, and signing out.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { edition, lacksToken, send, token } from "../lib/api.js";
import { html } from "../lib/html.js";
import { Store } from "../lib/store.js";
import { Card, Heading, Hint } from "../parts/basics.js";
import { Button, Field, submitting, useAction } from "../parts/forms.js";

/** Whose drafts and selection the tab holds. */
export const owner = new Store(null, "owner");

/** Nothing that was loaded or typed stays in the tab. */
export function signOut() {
  sessionStorage.clear();
  location.reload();
}

export function SignIn({ isRefused, onDone }) {
  const [action, input] = [useAction(), useRef(null)];
  const [secret, setSecret] = useState("");
  useLayoutEffect(() => input.current.focus(), []);
  // A mistyped token must not take the place of one that works.
  const open = async () => {
    const answer = await send("GET", "page/session", null, { secret: secret.trim() });
    const isAnother = owner.value != null && owner.value !== (await answer.json()).actor;
    if (isAnother) sessionStorage.clear();
    token.set(secret.trim());
    if (isAnother) return location.reload();
    lacksToken.set(false);
    edition.set(edition.value + 1);
    onDone();
  };
  return html`
    <${Heading} title=${isRefused ? "This registry needs a token" : "Change the token"} />
    <${Card}>
      ${isRefused && token.value && html`<p role="alert">Your token is no longer accepted.</p>`}
      <${Hint}>Whoever runs the server makes one with <code>registry token create NAME</code>. It is kept until this tab closes.<//>
      <form class="row fields" onSubmit=${submitting(() => action.run("It was not taken.", open))}>
        <${Field} label="Token">
          <input ref=${input} type="password" required pattern="\\s*[!-~]+\\s*" autocomplete="off"
            value=${secret} onInput=${(event) => setSecret(event.target.value)} />
        <//>
        <button class="primary">Open</button>
        ${!isRefused && html`<${Button} onClick=${onDone}>Cancel<//>`}
      </form>
      ${action.outcome}
    <//>`;
}
