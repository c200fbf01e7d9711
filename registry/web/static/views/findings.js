// What `registry check` reports.

import { asRef, go, here, page as pageOf } from "../lib/address.js";
import { allPages, get, inProject } from "../lib/api.js";
import { html } from "../lib/html.js";
import { getting, useAnswer } from "../lib/loading.js";
import { Card, Heading, Hint, Loaded } from "../parts/basics.js";
import { FindingTable } from "../parts/findings.js";
import { Choice } from "../parts/forms.js";
import { PAGE, serverPaging } from "../parts/table.js";

export function Findings({ search, project }) {
  const [run, rule] = [search.get("run"), search.get("rule")];
  const severity = search.get("severity") ?? "info";
  const asked = { ref: run && asRef(run), where: run ? null : inProject(project), severity, rule };
  const answer = useAnswer(
    getting("findings", { ...asked, cursor: search.get("cursor"), limit: PAGE }),
  );
  const total = useAnswer(getting("page/finding-count", asked)).data;
  const loadAll = async () => ({
    items: await allPages((page) => get("findings", { ...asked, ...page })),
  });
  const listing = ({ items }) =>
    items.length
      ? html`<${Card}><${FindingTable} rows=${items} paging=${serverPaging(search, answer, total)} loadAll=${loadAll} /><//>`
      : html`<${Card} title="No findings"><${Hint}>No rule fires here. Each ingest checks again.<//><//>`;
  return html`
    <${Heading} title=${rule ? `Findings: ${rule}` : "Findings"}>
      <span class="grow">${(run || rule) && html`<a href=${pageOf("findings")}>Show those of all runs and rules</a>`}</span>
      <${Choice} label="At least" options=${["info", "warning", "error"]} value=${severity}
        onChoose=${(chosen) => go(here({ severity: chosen, cursor: null }))} />
    <//>
    <${Loaded} answer=${answer}>${listing}<//>`;
}
