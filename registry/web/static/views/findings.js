// What `registry check` reports.

import { asRef, get, go, here } from "../client.js";
import { badge, card, choice, field, h, notice, runLink, table } from "../dom.js";

export default async function findings(search) {
  const [run, rule, cursor] = ["run", "rule", "cursor"].map((name) => search.get(name));
  const severity = search.get("severity") ?? "info";
  const page = await get("/findings", { ref: run && asRef(run), severity, rule, cursor });
  const onchange = (event) => go(here({ severity: event.target.value, cursor: null }));
  return [
    h("div", { class: "row" }, h("h1", {}, "Findings"), (run || rule) && h("a", { href: "/findings" }, "Show those of all runs and rules"),
      h("span", { class: "grow" }), field("At least", choice(["info", "warning", "error"], severity, { id: "severity", onchange }), "inline")),
    page.items.length
      ? card(null, table([
        ["Severity", (f) => badge(f.severity)],
        ["Run", (f) => [runLink(f.run_id, f.ref), h("div", { class: "faint" }, f.behavior)], "name"],
        ["Rule", (f) => h("a", { href: here({ rule: f.rule, cursor: null }) }, f.rule), "short"],
        ["What was found, and what to do", (f) => f.message],
      ], page.items))
      : notice("No findings", "No rule fires here. Each ingest checks again; lower the severity to see more."),
    page.next_cursor && h("div", { class: "row" }, h("a", { class: "button", href: here({ cursor: page.next_cursor }) }, "Next page")),
  ];
}
