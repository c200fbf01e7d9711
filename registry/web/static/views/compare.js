// Chosen runs side by side; or, with none chosen, all runs grouped by equal settings.

import { useMemo } from "preact/hooks";
import { asRef, go, here, page as pageOf } from "../lib/address.js";
import { get } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { better, scoredBy, scoreText, show, side, withError } from "../lib/format.js";
import { html } from "../lib/html.js";
import { getting, showing, useAnswer, useAnswers } from "../lib/loading.js";
import { selection } from "../lib/selection.js";
import { subjectOf } from "../lib/subjects.js";
import {
  Badge,
  Card,
  Failure,
  Heading,
  Hint,
  Loaded,
  reason,
  TargetLink,
} from "../parts/basics.js";
import { Swatch } from "../parts/chart.js";
import { Curves } from "../parts/curves.js";
import { Button, ChangeForm, TextField, useAction } from "../parts/forms.js";
import { AllGroups, Groups } from "../parts/groups.js";
import { COLOURS } from "../parts/plot.js";
import { Table } from "../parts/table.js";

/** As many as the server groups at once. */
const MOST_RUNS = 200;

export function Compare({ search, project }) {
  const named = [...new Set(search.getAll("run"))];
  return html`<${Heading} title="Compare" />
    <${AddRun} />
    ${named.length ? html`<${Chosen} named=${named} search=${search} />` : html`<${AllGroups} search=${search} project=${project} />`}`;
}

/**
 * The selection becomes what is compared. The options of chosen runs and those of all groups have
 * names in common, so none is carried from one to the other.
 */
function choose(subjects, { hadSome = true } = {}) {
  selection.set(subjects.map(({ ref, label }) => ({ ref, label })));
  const run = subjects.map((each) => each.ref);
  go(hadSome && run.length ? here({ run }) : pageOf("compare", { run }));
}

function unlessGone(error) {
  if (error.status !== 404) throw error;
  return {};
}

function AddRun() {
  const [action, draft] = [useAction(), useDraft("run to compare")];
  const add = async () => {
    const load = async (ref) => ({ data: await get("page/run", { ref }) });
    const added = await load(draft.text.trim());
    const shown = new URLSearchParams(location.search).getAll("run").slice(0, MOST_RUNS);
    const earlier = await Promise.all(shown.map((text) => load(asRef(text)).catch(unlessGone)));
    choose(subjectsOf([...earlier, added]), { hadSome: shown.length > 0 });
  };
  return html`
    <${ChangeForm} action=${action} drafts=${[draft]} send=${add} verb="Add run" refusal="It was not added.">
      <${TextField} label="Add a run by name, or select some in the list of runs" draft=${draft} required />
    <//>
    ${action.outcome}`;
}

/** A run with several behaviors stands for all of them, unless its REF names one. */
function subjectsOf(answers) {
  const all = answers.flatMap(({ data, isLoading }) => {
    if (!data || isLoading) return [];
    const meant = data.behaviors.filter(
      (each) => !data.names_behavior || each.behavior === data.run.behavior,
    );
    return (meant.length ? meant : [undefined]).map((behavior) => subjectOf(data, behavior));
  });
  return [...new Map(all.map((each) => [each.ref, each])).values()];
}

function Chosen({ named, search }) {
  const answers = useAnswers(named.slice(0, MOST_RUNS).map(showing));
  const isLoading = answers.some((each) => each.isLoading);
  const subjects = useMemo(
    () => subjectsOf(answers),
    [isLoading, ...Array.from({ length: MOST_RUNS }, (_, at) => answers[at]?.data)],
  );
  const drawn = useMemo(() => subjects.slice(0, COLOURS), [subjects]);
  const refs = subjects.map((each) => each.ref);
  const remove = (ref) => choose(subjects.filter((each) => each.ref !== ref));
  const lost = ({ error }, at) =>
    error &&
    html`<p role="alert">${asRef(named[at])} is left out. ${error.status === 404 ? "No run has that name or id, so it may have been forgotten." : reason(error)}</p>`;
  return html`
    <${Card} title="Runs" tools=${html`<span class="grow"></span><${Button} onClick=${() => choose([])}>Clear<//>`}>
      ${answers.map(lost)}
      ${named.length > MOST_RUNS && html`<p role="alert">Only the first ${MOST_RUNS} of ${named.length} are compared.</p>`}
      ${subjects.length > COLOURS && html`<${Hint}>The first ${COLOURS} are drawn and set side by side. The groups cover all ${subjects.length}.<//>`}
      ${subjects.length > 0 && html`<${Subjects} subjects=${subjects} onRemove=${remove} />`}
    <//>
    ${subjects.length > 0 && html`<${Curves} subjects=${drawn} search=${search} hasParents=${drawn.some((each) => each.parents.length)} />`}
    ${subjects.length > 1 && !isLoading && html`<${Differences} subjects=${drawn} /><${ChosenGroups} refs=${refs} />`}`;
}

function Subjects({ subjects, onRemove }) {
  const name = (each) => {
    const colour = subjects.indexOf(each);
    const to = { run_id: each.run.run_id, behavior: each.behavior.behavior, ref: each.label };
    return html`${colour < COLOURS && html`<${Swatch} line=${{ colour }} />`}${" "}<${TargetLink} to=${to} />${" "}
      ${each.isShort && html`<${Badge} text="too short" kind="warning" />`}`;
  };
  const metric = ({ behavior: b }) =>
    b.score_direction && `${scoredBy(b)}, ${better(b.score_direction)}`;
  const columns = [
    { title: "Run", value: (s) => s.label, cell: name, kind: "name" },
    {
      title: "Steady",
      value: (s) => s.behavior.steady_score,
      cell: ({ behavior: b }) => withError(b.steady_score, b.steady_error),
    },
    {
      title: "Best",
      value: (s) => s.behavior.best_score,
      cell: ({ behavior: b }) => scoreText(b.best_score, b.is_score_borrowed),
      kind: "minor",
    },
    {
      title: "Final",
      value: (s) => s.behavior.final_score,
      cell: ({ behavior: b }) => scoreText(b.final_score, b.is_final_score_borrowed),
      kind: "minor",
    },
    { title: "Scored by", value: metric, kind: "minor small" },
    { title: "Steps", value: (s) => s.behavior.steps, kind: "minor" },
    {
      title: "Parent",
      value: (s) => s.parents.find((edge) => edge.is_main)?.parent_ref,
      kind: "minor",
    },
    {
      title: "Remove",
      head: html`<span class="unseen">Remove</span>`,
      cell: (s) =>
        html`<${Button} class="small" aria-label="Remove ${s.label}" onClick=${(event) => event.detail < 2 && onRemove(s.ref)}>×<//>`,
    },
  ];
  const isMixed = new Set(subjects.map(metric).filter(Boolean)).size > 1;
  return html`<${Table} name="compared runs" columns=${columns} rows=${subjects} />
    ${isMixed && html`<${Hint}>Their scores measure different things, so they do not say which run is better.<//>`}`;
}

function Differences({ subjects }) {
  const answer = useAnswer(getting("page/differences", { ref: subjects.map((each) => each.ref) }));
  const column = (subject, at) => ({
    title: subject.label,
    value: (row) => (at in row.values ? side(row.values[at]) : "(unknown)"),
    kind: "value",
  });
  const columns = [
    { title: "Section", value: (row) => row.section, kind: "minor" },
    { title: "Key", value: (row) => row.key, kind: "name pinned" },
    ...subjects.map(column),
  ];
  const rows = answer.isLoading ? null : answer.data;
  return html`<${Card} title=${rows ? `What differs: ${show(rows.length)}` : "What differs"}>
    <${Failure} error=${answer.error} />
    ${rows?.length > 0 && html`<${Table} name="differences" columns=${columns} rows=${rows} />`}
    ${rows?.length === 0 && html`<${Hint}>Nothing that is on record for two of them.<//>`}
  <//>`;
}

function ChosenGroups({ refs }) {
  const answer = useAnswer(getting("compare", { ref: refs.slice(0, MOST_RUNS) }));
  return html`<${Loaded} answer=${answer}>${(page) => html`<${Groups} page=${page} />`}<//>`;
}
