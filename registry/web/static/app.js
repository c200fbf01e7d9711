// The frame around the views, and which of them an address means.

import { render } from "preact";
import { useErrorBoundary, useLayoutEffect, useRef, useState } from "preact/hooks";
import { address, go, here, page, query, returnToPlace } from "./lib/address.js";
import { lacksToken, token } from "./lib/api.js";
import { html } from "./lib/html.js";
import { followChanges, isConnected } from "./lib/live.js";
import { getting, useAnswer, waiting } from "./lib/loading.js";
import { comparePage, selection } from "./lib/selection.js";
import { useStore } from "./lib/store.js";
import { switchTheme } from "./lib/theme.js";
import { Badge, Failure, Heading, Loaded } from "./parts/basics.js";
import { Button, Choice } from "./parts/forms.js";
import { Compare } from "./views/compare.js";
import { Findings } from "./views/findings.js";
import { Front } from "./views/front.js";
import { Lineage } from "./views/lineage.js";
import { Model } from "./views/model.js";
import { Models } from "./views/models.js";
import { Run } from "./views/run.js";
import { Runs } from "./views/runs.js";
import { owner, SignIn, signOut } from "./views/sign-in.js";
import { lastQuery, Sql } from "./views/sql.js";
import { Sweep } from "./views/sweep.js";

/** These keep to the project that their address names. */
const OF_A_PROJECT = {
  "": Front,
  runs: Runs,
  compare: Compare,
  sweep: Sweep,
  models: Models,
  findings: Findings,
};
const OF_A_RUN = { runs: Run, lineage: Lineage, models: Model };
/** Links to the list of runs may have these, and no path. */
const OF_THE_LIST = ["search", "where", "columns", "sort", "cursor"];

function App() {
  const { view, ref, search } = useStore(address);
  const [isAsking, setAsking] = useState(false);
  const isRefused = useStore(lacksToken);
  const session = useAnswer(getting("page/session"));
  const isOfProject = !ref && view in OF_A_PROJECT;
  const project = search.get("project");
  const actor = session.data?.actor;
  useLayoutEffect(() => {
    if (actor) owner.set(actor);
  }, [actor]);
  const switchTo = (other) =>
    go(isOfProject ? here({ project: other, cursor: null }) : `./${query({ project: other })}`);
  const View = ref ? OF_A_RUN[view] : view === "sql" ? Sql : (OF_A_PROJECT[view] ?? Front);
  const props = { search, project, named: ref, session: session.data };
  return html`
    <a class="skip" href="#main" onClick=${skipToContent}>Skip to the content</a>
    <${Header} ...${{ view, project, switchTo }} session=${isRefused ? null : session.data}
      onChangeToken=${() => setAsking(true)} />
    <${Main} place="${view}/${ref}">
      ${
        isRefused || isAsking
          ? html`<${SignIn} isRefused=${isRefused} onDone=${() => setAsking(false)} />`
          : View === Front && !session.data
            ? html`<${Loaded} answer=${session} />`
            : html`<${Guarded} key="${view}/${ref}"><${View} ...${props} /><//>`
      }
    <//>`;
}

function skipToContent(event) {
  event.preventDefault();
  document.querySelector("main").focus();
}

function Header({ view, project, switchTo, session, onChangeToken }) {
  const chosen = useStore(selection).length;
  const links = [
    ["", "Overview", `./${query({ project })}`],
    ["runs", "Runs"],
    ["compare", chosen ? `Compare (${chosen})` : "Compare", comparePage()],
    ["sweep", "Sweep"],
    ["models", "Models"],
    ["findings", "Findings"],
    ["sql", "SQL", page("sql", useStore(lastQuery))],
  ];
  const link = ([name, text, href = page(name)]) =>
    html`<a href=${href} aria-current=${name === view ? "page" : null}>${text}</a>`;
  const projects = [
    ...new Set([...(session?.projects ?? []).map((each) => each.project), project]),
  ].filter(Boolean);
  return html`<header>
    <strong class="row"><img src="static/icon.svg" alt="" width="22" height="22" />registry</strong>
    <nav aria-label="Views">${links.map(link)}</nav>
    ${projects.length > 1 && html`<${Choice} label="Project" options=${[["", "All"], ...projects]} value=${project ?? ""} onChoose=${switchTo} />`}
    <span role="status">${!useStore(isConnected) && html`<${Badge} text="offline: this may be out of date" kind="warning" />`}</span>
    <${Button} onClick=${switchTheme}>Light / dark<//>
    ${
      session &&
      token.value &&
      html`<span class="row">
        <span class="faint">${session.actor}${!session.can_write && " (read only)"}</span>
        <${Button} onClick=${onChangeToken}>Change token<//>
        <${Button} onClick=${signOut}>Sign out<//>
      </span>`
    }
  </header>`;
}

/** A new view starts at its top. One that is returned to starts where it was left. */
function Main({ place, children }) {
  const main = useRef(null);
  const [settled, shown] = [useRef(null), useRef(place)];
  const [now, isBusy] = [useStore(address), useStore(waiting) > 0];
  useLayoutEffect(() => {
    if (shown.current !== place) {
      shown.current = place;
      scrollTo(0, 0);
      main.current.focus({ preventScroll: true });
    }
    if (now.isReturn && settled.current !== now && returnToPlace()) settled.current = now;
    if (!waiting.value) settled.current = now;
  });
  useLayoutEffect(() => keepFocusIn(main.current), []);
  return html`<main id="main" tabindex="-1" ref=${main} aria-busy=${isBusy}>${children}</main>`;
}

/** When the control that has the focus is removed, the nearest card that is left takes it. */
function keepFocusIn(main) {
  let line = [];
  main.addEventListener("focusin", (event) => {
    line = event.composedPath().filter((each) => each.tabIndex === -1 || each === event.target);
    line = line.filter((each) => main.contains(each));
  });
  new MutationObserver(() => {
    if (line[0]?.isConnected === false && document.activeElement === document.body) {
      line
        .find((each) => each.isConnected && each.hasAttribute("tabindex"))
        .focus({ preventScroll: true });
    }
  }).observe(main, { childList: true, subtree: true });
}

function Guarded({ children }) {
  const [error] = useErrorBoundary(reportError);
  if (!error) return children;
  return html`<${Heading} title="This view failed" />
    <${Failure} error=${error}>That is a bug in the page. Nothing was lost.<//>`;
}

// The first click of a double click may move the page, and put another control under the second.
let lastClicked = null;
addEventListener(
  "click",
  (event) => {
    const control = event.target.closest("button, a");
    if (event.detail < 2) lastClicked = control;
    else if (control && control !== lastClicked) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  },
  { capture: true },
);

addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (
    event.key === "/" &&
    search &&
    !event.target.matches("input:not([type=checkbox]), textarea, select")
  ) {
    event.preventDefault();
    search.focus();
  }
});

if (address.value.view === "" && OF_THE_LIST.some((name) => address.value.search.has(name))) {
  go(`runs${location.search}`, { replace: true });
}
document.body.replaceChildren();
render(html`<${App} />`, document.body);
followChanges();
