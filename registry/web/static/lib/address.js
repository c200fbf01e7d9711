// The page's own addresses. All are relative to <base>, so that it works under any sub-path.

import { Store } from "./store.js";

export const ROOT = new URL(document.baseURI);

/** The view, its REF and its parameters. `isReturn` after Back, Forward or a reload. */
export const address = new Store(read(true));

function read(isReturn) {
  const [view, ...rest] = location.pathname.slice(ROOT.pathname.length).split("/");
  // Unlike decodeURIComponent, this takes a stray % as it is.
  const ref = new URLSearchParams(`ref=${rest.join("/").replace(/[&+]/g, encodeURIComponent)}`);
  return { view, ref: ref.get("ref"), search: new URLSearchParams(location.search), isReturn };
}

export function query(parameters) {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) {
      if (value != null && value !== "" && value !== false) search.append(name, value);
    }
  }
  return search.size ? `?${search}` : "";
}

/** The present address, with some parameters changed. */
export function here(changes) {
  const search = new URLSearchParams(location.search);
  const kept = Object.fromEntries([...search.keys()].map((name) => [name, search.getAll(name)]));
  return location.pathname + query({ ...kept, ...changes });
}

/** In an address a number is an id, so a run whose name is a number gets a = before it. */
export const inAddress = (ref) =>
  typeof ref === "string" && /^=*\d+$/.test(ref) ? `=${ref}` : ref;
export const asRef = (text) => text.replace(/^\d+$/, "#$&").replace(/^=(?==*\d+$)/, "");

/** Slashes stay as they are, since a proxy would decode them. */
export const asPath = (ref) => String(ref).split("/").map(encodeURIComponent).join("/");
/** A view's address, in the project that is in force. */
export const page = (path, parameters = {}) =>
  path + query({ ...parameters, project: address.value.search.get("project") });
export const runPage = (ref, parameters) => page(`runs/${asPath(inAddress(ref))}`, parameters);
export const lineagePage = (ref, behavior) =>
  page(`lineage/${asPath(inAddress(ref))}`, { behavior });
export const modelPage = (ref) => page(`models/${asPath(inAddress(ref))}`);

export function go(target, { replace = false, state = replace ? history.state : null } = {}) {
  rememberPlace();
  const url = new URL(target, ROOT);
  history[replace || url.href === location.href ? "replaceState" : "pushState"](state, "", url);
  address.set(read(false));
}

/** For an option of a view, which should not take a press of Back to leave. */
export const adjust = (changes) => go(here(changes), { replace: true });

function rememberPlace() {
  const link = document.activeElement.closest("main a")?.getAttribute("href");
  history.replaceState({ ...history.state, scroll: scrollY, link }, "");
}

/** Whether the view is far enough loaded to have that place. */
export function returnToPlace() {
  const { scroll = 0, link } = history.state ?? {};
  scrollTo(0, scroll);
  const followed = link && document.querySelector(`main a[href="${CSS.escape(link)}"]`);
  followed?.focus?.({ preventScroll: true });
  return scrollY >= scroll - 1 && Boolean(followed || !link);
}

history.scrollRestoration = "manual";
addEventListener("popstate", () => address.set(read(true)));
addEventListener("beforeunload", rememberPlace);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([download])");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.defaultPrevented);
  if (isPlain && link?.href.startsWith(ROOT.href)) {
    event.preventDefault();
    go(link.href);
  }
});
