// Findings as a table.

import { page } from "../lib/address.js";
import { html } from "../lib/html.js";
import { Badge, Prose, TargetLink } from "./basics.js";
import { Table } from "./table.js";

/** In a run's own view the runs are not named. */
export function FindingTable({ namesRuns = true, ...table }) {
  const run = (f) => html`<${TargetLink} to=${f} /><div class="faint small">${f.behavior}</div>`;
  const rule = (f) => html`<a href=${page("findings", { rule: f.rule })}>${f.rule}</a>`;
  const columns = [
    {
      title: "Severity",
      value: (f) => f.severity,
      cell: (f) => html`<${Badge} text=${f.severity} />`,
    },
    { title: "Run", value: (f) => f.ref, cell: run, kind: "name", isHidden: !namesRuns },
    { title: "Behavior", value: (f) => f.behavior, isHidden: true },
    { title: "Rule", value: (f) => f.rule, cell: rule, kind: "short" },
    {
      title: "What was found, and what to do",
      value: (f) => f.message,
      cell: (f) => html`<${Prose} text=${f.message} />`,
      kind: "prose",
    },
  ];
  return html`<${Table} name="findings" kind="stacked" columns=${columns} ...${table} />`;
}
