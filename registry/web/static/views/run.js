// One run: its curves and checkpoints, where it came from, and what people have said of it.

import { useMemo, useState } from "preact/hooks";
import { go, here, lineagePage, modelPage, page, runPage } from "../lib/address.js";
import { change } from "../lib/api.js";
import { better, duration, scoreText, show, when, withError } from "../lib/format.js";
import { html } from "../lib/html.js";
import { isSelected, select, selection } from "../lib/selection.js";
import { useStore } from "../lib/store.js";
import { subjectOf } from "../lib/subjects.js";
import { Badge, Card, Facts, Heading, Hint, Loaded, NoSuchRun } from "../parts/basics.js";
import { Checkpoint, Checkpoints } from "../parts/checkpoints.js";
import { Curves } from "../parts/curves.js";
import { FindingTable } from "../parts/findings.js";
import { Button, Choice, Confirmed, Copyable, Toggle, useAction } from "../parts/forms.js";
import { AliasBadge, LabelBadges, Labels } from "../parts/labels.js";
import { useFirstMeaning } from "../parts/meaning.js";
import { ChildLink, forkText, Parents } from "../parts/parents.js";
import { Records } from "../parts/records.js";

export function Run({ search, named }) {
  const [forgotten, setForgotten] = useState(null);
  const { answer, notice, key } = useFirstMeaning("page/run", forgotten ? null : named);
  if (forgotten) return html`<${Forgotten} run=${forgotten} />`;
  if (answer.error) return html`<${NoSuchRun} error=${answer.error} page=${runPage} />`;
  return html`${notice}<${Loaded} key=${key} answer=${answer}>
    ${(details) => html`<${Found} ...${{ details, search }} onForget=${() => setForgotten(details.run)} />`}
  <//>`;
}

function Found({ details, search, onForget }) {
  const { run, behaviors } = details;
  const meant = run.kind === "model" ? details.checkpoints[0] : details.selected?.checkpoint;
  const wanted = search.get("checkpoint") ?? meant?.checkpoint_id;
  const chosen = details.checkpoints.find((each) => each.checkpoint_id === Number(wanted));
  const name = chosen?.behavior ?? search.get("behavior") ?? run.behavior;
  const behavior = behaviors.find((each) => each.behavior === name) ?? behaviors[0];
  const subjects = useMemo(() => [subjectOf(details, behavior)], [details, behavior]);
  const [subject] = subjects;
  useStore(selection);
  const elsewhere = details.findings.filter(
    (each) => !subject.findings.includes(each) && each.severity !== "info",
  );
  return html`
    <${Heading} title=${run.ref}>
      <span class="grow">
        <${Badge} text=${run.kind === "model" ? "not trained" : run.status} />${run.presence !== "present" && html`<${Badge} text=${run.presence} />`}
        ${subject.isShort && html`<${Badge} text="too short" kind="warning" />`}
        <${LabelBadges} details=${details} checkpointId=${null} />
        ${details.aliases.filter((each) => each.checkpoint_id != null).map((each) => html`<${AliasBadge} name=${each.alias} />`)}
      </span>
      ${
        behaviors.length > 1 &&
        html`<${Choice} label="Behavior" options=${behaviors.map((each) => each.behavior ?? "")} value=${behavior.behavior ?? ""}
          onChoose=${(other) => go(here({ behavior: other, checkpoint: "none", from: null, to: null }))} />`
      }
      <${Toggle} label="Select for comparing" isOn=${isSelected(subject.ref)} onToggle=${(isOn) => select(subject.ref, subject.label, isOn)} />
      ${run.kind === "model" && html`<a class="button" href=${modelPage(run.run_id)}>Its story</a>`}
      <a class="button" href=${lineagePage(run.run_id, behavior?.behavior)}>Lineage</a>
    <//>
    ${run.failure && html`<div class="failure"><p>It failed: <code>${run.failure}</code></p></div>`}
    <div class="split">
      <div class="stack">
        ${
          subject.findings.length + elsewhere.length > 0 &&
          html`<${Card} key="findings" title="Findings">
            ${subject.findings.length > 0 && html`<${FindingTable} rows=${subject.findings} namesRuns=${false} />`}
            ${elsewhere.map((f) => html`<p><${Badge} text=${f.severity} /><a href=${runPage(run.run_id, { behavior: f.behavior })}>${f.behavior}: ${f.rule}</a></p>`)}
          <//>`
        }
        ${run.kind !== "model" && html`<${Curves} key="curves" subjects=${subjects} search=${search} hasParents=${subject.parents.length > 0} />`}
        ${subject.checkpoints.length > 0 && html`<${Checkpoints} key="checkpoints" ...${{ details, subject, chosen }} />`}
        ${chosen && html`<${Checkpoint} key=${chosen.checkpoint_id} details=${details} saved=${chosen} />`}
        <${Records} key="records" details=${details} subject=${subject} />
      </div>
      <div class="stack">
        <${About} details=${details} behavior=${subject.behavior} />
        <${Card} title="The run's tags, aliases and notes"><${Labels} details=${details} checkpointId=${null} /><//>
        <${Inputs} inputs=${details.inputs} />
        <${Parents} key=${subject.ref} subject=${subject} />
        <${Children} edges=${details.children.filter((edge) => edge.parent_behavior === subject.behavior.behavior)} />
        <${Forget} run=${run} onDone=${onForget} />
      </div>
    </div>`;
}

function About({ details, behavior }) {
  const { run, versions, lessons, provenance, inputs } = details;
  const at = (text, step) => text && (step == null ? text : `${text} at step ${show(step)}`);
  const time = behavior.active_hours == null ? "" : duration(behavior.active_hours * 3600);
  return html`<${Card} title="About">
    <${Facts} of=${{
      Project: run.project,
      Framework: run.framework,
      Behavior: behavior.behavior,
      Trainer: behavior.trainer,
      "Scored by":
        behavior.score_direction &&
        `${behavior.score_curve ?? behavior.score_name}, ${better(behavior.score_direction)}`,
      Steady: at(withError(behavior.steady_score, behavior.steady_error), behavior.steady_step),
      Best: at(scoreText(behavior.best_score, behavior.is_score_borrowed), behavior.best_step),
      Final: scoreText(behavior.final_score, behavior.is_final_score_borrowed),
      ELO: behavior.elo,
      Steps: behavior.steps,
      "With ancestors": behavior.total_steps === behavior.steps ? null : behavior.total_steps,
      "Trained for": time && (behavior.is_partly_timed ? `at least ${time}` : time),
      "Started (UTC)": when(run.started_at),
      ...lessons,
      "Started by": provenance.started_by,
      Dataset: provenance.dataset,
      Inputs: inputs.map((each) => each.ref ?? each.location).join(", ") || null,
      Commit: provenance.git_commit,
      "Uncommitted changes": details.git_clean === false ? "yes" : null,
      Repository: provenance.git_remote,
      "Last seen on": run.host,
      Folder: html`<${Copyable} what="its folder" text=${run.location} />`,
      Command:
        provenance.command && html`<${Copyable} what="its command" text=${provenance.command} />`,
    }} />
    ${Object.keys(versions).length > 0 && html`<details><summary>Versions</summary><${Facts} of=${versions} /></details>`}
  <//>`;
}

const Inputs = ({ inputs }) =>
  inputs.length > 0 &&
  html`<${Card} title="What it read"><ul class="plain scroll tall" tabindex="0">
    ${inputs.map((each) => html`<li><${Badge} text=${each.kind} kind="" />${each.ref ? html`<a href=${runPage(each.ref)}>${each.ref}</a>` : html`<code>${each.location}</code>`}</li>`)}
  </ul><//>`;

const Children = ({ edges }) =>
  edges.length > 0 &&
  html`<${Card} title="Children"><ul class="plain scroll tall">
    ${edges.map((edge) => html`<li><${ChildLink} edge=${edge} />${" "}${forkText(edge)}${" "}<${Badge} text=${edge.certainty} /></li>`)}
  </ul><//>`;

function Forget({ run, onDone }) {
  const action = useAction();
  const forget = () =>
    action.run("The run was not forgotten.", () =>
      change("forget", { ref: `#${run.run_id}` }).then(onDone),
    );
  return html`<div>
    <${Confirmed} verb="Forget this run" question="Its tags, notes and history are erased. Its files stay." onConfirm=${forget} />
    ${action.outcome}
  </div>`;
}

function Forgotten({ run }) {
  const action = useAction();
  const [isUndone, setUndone] = useState(false);
  const undo = () =>
    action.run("It is still passed over.", () =>
      change("unforget", { name: run.location }).then(() => setUndone(true)),
    );
  return html`<${Heading} title="${run.ref} is forgotten" />
    <${Card}>
      <${Hint}>${isUndone ? "The next ingest will read it again." : "Ingests will pass it over."}${" "}<a href=${page("runs")}>All runs</a><//>
      <${Button} isOff=${isUndone} onClick=${undo}>Let ingests read it again<//>
      ${action.outcome}
    <//>`;
}
