// Finds a model by its run's name, its tags or an alias.

import { modelPage } from "../lib/address.js";
import { inProject } from "../lib/api.js";
import { html } from "../lib/html.js";
import { calling, getting, useAnswer } from "../lib/loading.js";
import { Badge, Card, Hint, Loaded } from "./basics.js";
import { ParameterForm } from "./forms.js";
import { AliasBadge } from "./labels.js";

const FIELDS = [
  { name: "search", label: "Find a model (press /)", placeholder: "name, tag or alias" },
];
const MOST_FOUND = 20;

export function ModelSearch({ search, project }) {
  const words = search.get("search")?.trim();
  const where = inProject(project, "checkpoints > 0");
  const answer = useAnswer(
    words ? getting("runs", { search: words, where, limit: MOST_FOUND }) : null,
  );
  const aliases = (useAnswer(calling("aliases")).data?.items ?? []).filter((each) =>
    each.alias.toLowerCase().includes(words?.replace(/^@/, "").toLowerCase()),
  );
  const run = (each) => html`<li>
    <a href=${modelPage(each.behavior ? `#${each.run_id}/${each.behavior}` : each.run_id)}>${each.ref}</a>${" "}
    <${Badge} text=${each.kind} kind="" />
  </li>`;
  const found = ({ items, next_cursor }) => html`<${Card} title="Found">
    <ul class="plain">
      ${aliases.map((each) => html`<li><${AliasBadge} name=${each.alias} />${each.ref}</li>`)}
      ${items.map(run)}
    </ul>
    ${!items.length && !aliases.length && html`<${Hint}>No run with a checkpoint, and no alias, matches.<//>`}
    ${next_cursor && html`<${Hint}>These are the first ${MOST_FOUND}. Add a word to narrow them down.<//>`}
  <//>`;
  return html`<${ParameterForm} view="models" search=${search} fields=${FIELDS} verb="Find" />
    ${words && html`<${Loaded} answer=${answer}>${found}<//>`}`;
}
