// A read-only SQL console, with the schema and the cookbook beside it.

import { useLayoutEffect, useState } from "preact/hooks";
import { go, here, page } from "../lib/address.js";
import { send } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { counted, show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { calling, getting, useAnswer } from "../lib/loading.js";
import { Store } from "../lib/store.js";
import { Card, Cautions, Heading, Hint, Loaded } from "../parts/basics.js";
import { Choice, submitting } from "../parts/forms.js";
import { Table } from "../parts/table.js";

const FIRST = "SELECT run, behavior, steady_score, steps, parent_run\nFROM run_summary\nLIMIT 20";
const MOST_ROWS = 1000;

/** The query and the engine that were last shown, for coming back to. */
export const lastQuery = new Store({}, "query");

const STRING_OR_NUMBER = /"(?:[^"\\]|\\.)*"|(-?\d[\d.e+-]*|-?Infinity|NaN)/g;

/** A number as the server wrote it, so that none is rounded, 1.0 is not 1, and NaN is not NULL. */
class Numeral extends String {}

function readExactly(text) {
  const wrapped = text.replace(STRING_OR_NUMBER, (all, number) =>
    number ? `{"numeral":"${number}"}` : all,
  );
  return JSON.parse(wrapped, (_, value) => (value?.numeral ? new Numeral(value.numeral) : value));
}

export function Sql({ search }) {
  const asked = { query: search.get("q") ?? FIRST, engine: search.get("engine") ?? "database" };
  // A draft belongs to the query that it was typed over. So a link shows its own, and Back the draft.
  const editor = useDraft(`query ${asked.query}`, asked.query);
  const [turn, setTurn] = useState(0);
  const answer = useAnswer(calling("sql", { ...asked, limit: MOST_ROWS }), {
    read: readExactly,
    isLive: false,
    turn,
  });
  const run = (changes) => {
    editor.clear();
    go(here({ q: editor.text, ...changes }));
    setTurn(turn + 1);
  };
  useLayoutEffect(
    () => lastQuery.set({ q: search.get("q"), engine: search.get("engine") }),
    [search],
  );
  const onKeyDown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run();
  const state = answer.isLoading
    ? "Running…"
    : editor.isEdited
      ? "Edited since it ran. The rows below are those of the earlier query."
      : "";
  return html`<${Heading} title="SQL" />
    <div class="split">
      <div class="stack">
        <form onSubmit=${submitting(run)}>
          <textarea aria-label="Query" spellcheck=${false} onKeyDown=${onKeyDown} ...${editor.props}></textarea>
          <div class="row">
            <button class="primary">Run</button>
            <${Choice} label="Engine" options=${["database", "duckdb"]} value=${asked.engine} onChoose=${(engine) => run({ engine })} />
            <span role="status">${state}</span>
            <span class="faint">Ctrl+Enter runs it. Queries can only read. DuckDB adds stddev, PIVOT and date arithmetic.</span>
          </div>
        </form>
        <${Loaded} answer=${answer}>${(found) => html`<${Result} key=${asked.query} found=${found} asked=${asked} />`}<//>
      </div>
      <div class="stack">
        <${Examples} engine=${search.get("engine")} />
        <${Schema} />
      </div>
    </div>`;
}

function Result({ found: { columns, rows, truncated, warnings }, asked }) {
  if (!rows.length) {
    return html`<${Card} title="No rows">
      <${Cautions} texts=${warnings} />
      ${!warnings.length && html`<${Hint}>The query ran. If it is an example, put one of your own runs' names into it.<//>`}
    <//>`;
  }
  const column = (title, at) => ({
    title,
    value: (row) => row[at],
    cell: (row) => (row[at] == null ? html`<span class="faint">NULL</span>` : String(row[at])),
    kind: rows.some((row) => row[at] instanceof Numeral)
      ? "number"
      : rows.some((row) => row[at]?.length > 60)
        ? "prose"
        : "short",
    stays: true,
  });
  const loadAll = async () => {
    const all = readExactly(await (await send(...calling("sql", asked))).text());
    const cut = `The server gives ${show(all.rows.length)} rows at most, so the file lacks the rest. Narrow the query, or export the database.`;
    return { items: all.rows, warnings: all.truncated ? [cut] : [] };
  };
  return html`<${Card} title=${truncated ? `The first ${counted(rows.length, "row")}` : counted(rows.length, "row")}>
    <${Cautions} texts=${warnings} />
    <${Table} name="result" columns=${columns.map(column)} rows=${rows} loadAll=${truncated ? loadAll : null} />
  <//>`;
}

function Examples({ engine }) {
  const recipes = useAnswer(getting("cookbook")).data?.items ?? [];
  const item = (recipe) =>
    html`<li><a href=${page("sql", { q: recipe.sql, engine })}>${recipe.question}</a></li>`;
  return html`<${Card} title="Examples"><ul class="plain">${recipes.map(item)}</ul><//>`;
}

function Schema() {
  const column = ({ name, type, comment }) =>
    html`<li><code>${name}</code>${" "}<span class="faint">${type}. ${comment}</span></li>`;
  const relation = ({ name, comment, columns }) => html`<details>
    <summary><code>${name}</code></summary>
    <${Hint}>${comment}<//>
    <ul class="plain">${columns.map(column)}</ul>
  </details>`;
  return html`<${Card} title="Schema">${useAnswer(getting("schema")).data?.items.map(relation)}<//>`;
}
