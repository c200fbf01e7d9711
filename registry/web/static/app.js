// Shows the view that the address names.

import { go } from "./client.js";
import { card, failure, field, h, put } from "./dom.js";
import compare from "./views/compare.js";
import findings from "./views/findings.js";
import lineage from "./views/lineage.js";
import run from "./views/run.js";
import runs from "./views/runs.js";
import sql from "./views/sql.js";

const VIEWS = { "": runs, runs: run, lineage, compare, findings, sql };
const main = document.querySelector("main");
let latest = 0;
let shownPath = location.pathname;

async function render() {
  const turn = ++latest;
  const [, name, ...rest] = location.pathname.split("/");
  main.setAttribute("aria-busy", "true");
  let content;
  try {
    content = await VIEWS[name](new URLSearchParams(location.search), decodeURIComponent(rest.join("/")));
  } catch (error) {
    content = error.status === 401 ? tokenForm(error) : trouble(error, name);
  }
  if (turn !== latest) return;
  const focused = main.contains(document.activeElement) && document.activeElement.id;
  put(main, content);
  main.setAttribute("aria-busy", "false");
  document.title = `${main.querySelector("h1")?.textContent ?? "Error"} · registry`;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.pathname === location.pathname ? "page" : null;
  }
  if (shownPath !== location.pathname) {
    shownPath = location.pathname;
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  } else if (focused) {
    document.getElementById(focused)?.focus();
  }
}

function trouble(error, view) {
  const links = ["runs", "lineage"].includes(view) ? (error.candidates ?? []) : [];
  return failure(error,
    links.map((ref) => [h("a", { href: `/${view}/${encodeURIComponent(ref)}` }, ref), " · "]),
    h("a", { href: "/" }, "Go to the list of runs"));
}

function tokenForm(error) {
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim());
    render();
  };
  return [h("h1", {}, "This registry needs a token"), card(null,
    sessionStorage.getItem("token") && h("p", { role: "alert" }, error.message),
    h("p", { class: "faint" }, "Whoever runs it makes one with ", h("code", {}, "registry token create NAME"),
      ". It is kept until this tab closes."),
    h("form", { class: "row fields", onsubmit }, field("Token", input, "grow"),
      h("button", { class: "primary" }, "Open")))];
}

document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address?.startsWith("/") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(address);
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
});

addEventListener("popstate", render);
render();
