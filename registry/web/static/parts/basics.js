// The small pieces that every view is made of.

import { useLayoutEffect } from "preact/hooks";
import { page, runPage } from "../lib/address.js";
import { show } from "../lib/format.js";
import { html } from "../lib/html.js";

export function Heading({ title, children }) {
  useLayoutEffect(() => {
    document.title = `${title} · registry`;
  }, [title]);
  return html`<div class="row heading"><h1>${title}</h1>${children}</div>`;
}

/** It takes the focus when the control that had it goes away. */
export const Card = ({ title, tools, id, children }) => html`
  <section class="card" id=${id} tabindex="-1">
    ${title && html`<div class="row heading"><h2>${title}</h2>${tools}</div>`}
    ${children}
  </section>`;

/** A message of the server's, in which backticks mark a command. */
export const Prose = ({ text }) =>
  text?.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));

export const Hint = ({ children }) =>
  html`<p class="faint">${typeof children === "string" ? html`<${Prose} text=${children} />` : children}</p>`;
export const Badge = ({ text, kind = text }) => html`<span class="badge ${kind}">${text}</span>`;

export const Cautions = ({ texts = [] }) =>
  texts.map(
    (text) => html`<p role="status"><${Badge} text="warning" /><${Prose} text=${text} /></p>`,
  );

/** To a row's run, and to its behavior and checkpoint if it has them. */
export function TargetLink({ to, kind, children }) {
  const href = runPage(to.run_id, { behavior: to.behavior, checkpoint: to.checkpoint_id });
  return html`<a href=${href} class=${kind}>${children ?? to.ref}</a>`;
}

/** Those without a value are left out. */
export function Facts({ of }) {
  const known = Object.entries(of).filter(([, value]) => value != null && value !== "");
  const shown = (value) => (typeof value === "object" ? value : show(value));
  return html`<dl>${known.map(([name, value]) => html`<dt>${name}</dt><dd>${shown(value)}</dd>`)}</dl>`;
}

/** The API's own words, but where they speak of headers. */
export function reason(error) {
  if (error.status === 0) return `${error.message} Start it again, then try once more.`;
  if (error.status === 401) return "The server does not accept your token.";
  return error.message;
}

export function Failure({ error, refusal, children }) {
  if (!error) return null;
  const outcome = error.isUnsure ? "This may or may not have been done." : refusal;
  return html`<div class="failure" role="alert">
    <p>${outcome && html`<b>${outcome}</b>${" "}`}<${Prose} text=${reason(error)} /></p>
    ${children && html`<${Hint}>${children}<//>`}
  </div>`;
}

/** `children` is a function of the answer's data. */
export function Loaded({ answer: { data, error, isLoading }, advice, children }) {
  if (error) return html`<${Failure} error=${error}>${advice}<//>`;
  if (data === undefined) return html`<${Hint}>Loading…<//>`;
  return html`<div class="stack" aria-busy=${Boolean(isLoading)}>${children(data)}</div>`;
}

/** For a view of one run that the address does not single out. */
export const NoSuchRun = ({ error, page: pageOf }) => html`
  <${Heading} title=${error.status === 404 ? "No such run" : "This run cannot be shown"} />
  <${Failure} error=${error}>
    ${error.candidates?.map((ref) => html`<a href=${pageOf(ref)}>${ref}</a>${" · "}`)}
    <a href=${page("runs")}>All runs</a>
  <//>`;
