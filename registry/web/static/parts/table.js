// Tables, a page at a time, each with all of its rows as CSV.

import { useRef, useState } from "preact/hooks";
import { go, here } from "../lib/address.js";
import { show } from "../lib/format.js";
import { html } from "../lib/html.js";
import { saveCsv } from "../lib/saving.js";
import { Button, useAction } from "./forms.js";

export const PAGE = 50;

/**
 * A column has a `title` and a `value(row)`, and may have:
 *   cell(row)  what to show in place of the value
 *   kind       its classes: number, name, short, prose, or minor, which a narrow window leaves out
 *   head       what to show in place of the title; `order` if the rows are sorted by it
 *   isHidden   it is only in the CSV. One without a `value` is only on screen.
 * A column without any value is left out, unless it `stays`.
 * `groupOf(row)` gives {key, title}, and a heading then stands before each run of equal keys.
 * `paging` is for rows that the server pages, and `loadAll` then gives those of the CSV.
 */
export function Table({ name, columns, rows, paging, loadAll, rowKind, groupOf, kind = "" }) {
  const own = useOwnPaging(rows.length);
  const shown = paging ? rows : rows.slice(own.start, own.start + PAGE);
  const kept = columns.filter((column) => isShown(column, rows)).map((c) => withKind(c, shown));
  const [action, frame] = [useAction(), useRef(null)];
  const onTurn = () =>
    frame.current.getBoundingClientRect().top < 0 && frame.current.scrollIntoView();
  const save = async () => {
    const { items, warnings } = (await loadAll?.()) ?? { items: rows };
    const filled = columns.filter((column) => column.value);
    const lines = items.map((row) => filled.map((column) => column.value(row)));
    saveCsv(name, [filled.map((column) => column.title), ...lines]);
    return { warnings };
  };
  const head = (column) => html`
    <th scope="col" class=${column.kind} aria-sort=${column.order}>${column.head ?? column.title}</th>`;
  const cell = (column, row) => html`
    <td class=${column.kind}>${column.cell ? column.cell(row) : show(column.value(row))}</td>`;
  const heading = (row, at) =>
    groupOf &&
    (!at || groupOf(row).key !== groupOf(shown[at - 1]).key) &&
    html`<tr class="group"><th scope="colgroup" colspan=${kept.length}>${groupOf(row).title}</th></tr>`;
  return html`
    <div class="scroll" ref=${frame} tabindex="0" role="group" aria-label=${name}>
      <table class=${kind} aria-label=${name}>
        <thead><tr>${kept.map(head)}</tr></thead>
        <tbody>
          ${shown.map((row, at) => html`${heading(row, at)}<tr class=${rowKind?.(row)}>${kept.map((c) => cell(c, row))}</tr>`)}
        </tbody>
      </table>
    </div>
    <div class="row foot">
      <${Pager} count=${shown.length} onTurn=${onTurn} ...${paging ?? own} />
      <${Button} class="small" aria-label="Save ${name} as CSV" isOff=${action.isBusy}
        onClick=${() => action.run("Nothing was saved.", save)}>CSV<//>
    </div>
    ${action.outcome}`;
}

function isShown({ value, isHidden, stays, order }, rows) {
  const isFilled = (row) => ![null, undefined, ""].includes(value(row));
  return !isHidden && (stays || order || !value || rows.some(isFilled));
}

function withKind(column, rows) {
  const isNumber = (row) => ["number", "bigint"].includes(typeof column.value?.(row));
  return { ...column, kind: `${column.kind ?? ""} ${rows.some(isNumber) ? "number" : ""}`.trim() };
}

function useOwnPaging(total) {
  const [wanted, setStart] = useState(0);
  const start = wanted < total ? wanted : 0;
  return {
    start,
    total: total > PAGE ? total : null,
    previous: start > 0 && (() => setStart(start - PAGE)),
    next: start + PAGE < total && (() => setStart(start + PAGE)),
  };
}

/** A cursor only leads forward, so those of the pages before are kept in the browser's history. */
export function serverPaging(search, answer, total) {
  const cursor = search.get("cursor");
  const before = cursor ? history.state?.before : [];
  const turn = (to, pages) => () =>
    answer.isLoading || go(here({ cursor: to }), { state: { before: pages } });
  const next = answer.data.next_cursor;
  return {
    start: before && before.length * PAGE,
    total,
    previous: cursor && turn(before?.at(-1), before?.slice(0, -1)),
    next: next && turn(next, before && [...before, cursor]),
  };
}

/** `start` is unknown on a page that was reached by a link. */
function Pager({ start, count, total, previous, next, onTurn }) {
  const turning = (turn) => () => {
    turn();
    onTurn();
  };
  if (!previous && !next)
    return html`<span class="faint grow">${total != null && `All ${show(total)}`}</span>`;
  const rows = start == null ? show(count) : `${show(start + 1)} to ${show(start + count)}`;
  return html`
    <span class="faint grow" role="status">${rows}${total != null && ` of ${show(total)}`}</span>
    <${Button} isOff=${!previous} onClick=${turning(previous)}>${start == null ? "First" : "Previous"}<//>
    <${Button} isOff=${!next} onClick=${turning(next)}>Next<//>`;
}
