// A behavior's checkpoints, and all that can be done with the one that is chosen.

import { useLayoutEffect, useState } from "preact/hooks";
import { address, asPath, here, modelPage, ROOT } from "../lib/address.js";
import { change, idRef } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import {
  better,
  bytes,
  counted,
  forShell,
  result,
  scoreText,
  show,
  when,
  withError,
} from "../lib/format.js";
import { html } from "../lib/html.js";
import { calling, useAnswer } from "../lib/loading.js";
import { download } from "../lib/saving.js";
import { Badge, Card, Cautions, Facts, Failure, Hint } from "./basics.js";
import {
  ActionButton,
  Button,
  ChangeForm,
  Choice,
  Confirmed,
  Copyable,
  TextField,
  useAction,
} from "./forms.js";
import { LabelBadges, Labels, on } from "./labels.js";
import { Table } from "./table.js";

function states(saved) {
  const all = {
    best: saved.is_best,
    final: saved.is_final,
    kept: saved.is_kept,
    stray: saved.is_stray,
    "NaN weights": saved.weights_finite === false,
    damaged: saved.is_damaged,
    incomplete: saved.on_disk && !saved.is_complete && !saved.is_damaged,
    "not on disk": !saved.on_disk,
  };
  return Object.keys(all).filter((state) => all[state]);
}

export const stateBadges = (saved) =>
  states(saved).map(
    (state) => html`<${Badge} text=${state} kind=${state === "NaN weights" ? "error" : state} />`,
  );

export function Checkpoints({ details, subject, chosen }) {
  const marks = (saved) => {
    const notes = on(details.notes, saved.checkpoint_id).length;
    return html`${stateBadges(saved)}<${LabelBadges} details=${details} checkpointId=${saved.checkpoint_id} />
      ${notes > 0 && html`<${Badge} text=${counted(notes, "note")} kind="" />`}`;
  };
  const link = (saved) => html`
    <a href=${here({ checkpoint: saved.checkpoint_id })} aria-label="Open ${saved.ref}">${show(saved.step) || "unknown"}</a>`;
  const columns = [
    { title: "Ref", value: (c) => c.ref, isHidden: true },
    { title: "Step", value: (c) => c.step, cell: link, stays: true },
    { title: "Score", value: (c) => c.score, cell: (c) => scoreText(c.score, c.is_score_borrowed) },
    {
      title: "Steady",
      value: (c) => c.steady_score,
      cell: (c) => withError(c.steady_score, c.steady_error),
    },
    { title: "State", value: (c) => states(c).join(", "), cell: marks, stays: true },
    { title: "Scored by", value: (c) => c.score_name, kind: "minor" },
    {
      title: "Saved (UTC)",
      value: (c) => c.created_at,
      cell: (c) => when(c.created_at),
      kind: "short minor",
    },
    { title: "Size", value: (c) => c.size || null, cell: (c) => bytes(c.size), kind: "minor" },
    { title: "File", value: (c) => c.location, isHidden: true },
  ];
  const rowKind = (saved) =>
    saved === chosen ? "chosen" : saved.is_damaged || saved.weights_finite === false ? "bad" : null;
  return html`<${Card} title="Checkpoints">
    <${Cautions} texts=${[subject.behavior.remark].filter(Boolean)} />
    <${Table} name="checkpoints" columns=${columns} rows=${subject.checkpoints} rowKind=${rowKind} />
  <//>`;
}

export function Checkpoint({ details, saved }) {
  useLayoutEffect(() => {
    if (details.run.kind !== "model" && (!address.value.isReturn || !history.state?.scroll))
      document.getElementById("checkpoint").focus();
  }, []);
  const close = html`<a class="button" href=${modelPage(idRef(saved))}>Its story</a>
    <a class="button" href=${here({ checkpoint: "none", behavior: saved.behavior })}>Close</a>`;
  return html`<${Card} id="checkpoint" title="Checkpoint ${saved.ref}" tools=${html`<span class="grow">${stateBadges(saved)}</span>${close}`}>
    <div class="halves">
      <div>
        <${Facts} of=${{
          Score:
            saved.score != null
              ? `${show(saved.score)} (${saved.score_name}, ${better(saved.score_direction)})`
              : null,
          Steady: withError(saved.steady_score, saved.steady_error),
          Path: saved.location && html`<${Copyable} what="its path" text=${saved.location} />`,
        }} />
        ${saved.on_disk || saved.is_kept ? html`<${Files} saved=${saved} />` : html`<${Hint}>Its files are gone, and were not kept.<//>`}
        <${Evaluations} saved=${saved} results=${on(details.evaluations, saved.checkpoint_id)} />
      </div>
      <div><${Labels} details=${details} checkpointId=${saved.checkpoint_id} /></div>
    </div>
  <//>`;
}

export function Files({ saved, withHashes }) {
  const [action, ref] = [useAction(), idRef(saved)];
  const { data, error } = useAnswer(calling("package", { ref }));
  const command = ["registry", "--db", ROOT.href.slice(0, -1), "fetch", saved.ref, "--to", "model"];
  const take = ({ name, sha256 }) => {
    const path = `files/${saved.run_id}/${saved.checkpoint_id}/${asPath(name)}?sha256=${sha256}`;
    action.run(`The server cannot give ${name}:`, () => download(path, name.split("/").at(-1)));
  };
  const item = (file) => html`<li class="row">
    <code class="grow">${file.name}</code><span class="faint">${bytes(file.size)}</span>
    <${Button} aria-label="Download ${file.name}" isOff=${action.isBusy} onClick=${() => take(file)}>Download<//>
    ${withHashes && html`<code class="faint small hash">sha256 ${file.sha256}</code>`}
  </li>`;
  const release = () => action.run("It was not released.", () => change("release", { ref }));
  return html`
    <${Facts} of=${{ Fetch: html`<${Copyable} what="its fetch command" text=${command.map(forShell).join(" ")} />` }} />
    <${Failure} error=${error} />
    <ul class="plain">${data?.files.map(item)}</ul>
    <p>${
      saved.is_kept
        ? html`<${Confirmed} verb="Release from the vault" question="The vault's copy is deleted." onConfirm=${release} />`
        : html`<${ActionButton} action=${action} refusal="It was not kept." work=${() => change("keep", { ref })}>Keep in the vault<//>`
    }</p>
    ${action.outcome}`;
}

function Evaluations({ saved, results }) {
  const [action, ref] = [useAction(), idRef(saved)];
  const benchmark = useDraft(`benchmark ${ref}`);
  const value = useDraft(`result ${ref}`);
  const [way, setWay] = useState("max");
  const known = useAnswer(calling("benchmarks")).data?.items ?? [];
  const isNew = !known.some((each) => each.benchmark === benchmark.text.trim());
  const send = () =>
    change("score", {
      ref,
      benchmark: benchmark.text.trim(),
      value: Number(value.text),
      lower_is_better: isNew ? way === "min" : null,
      once: true,
    });
  return html`
    <${Facts} of=${Object.fromEntries(results.map((each) => [each.benchmark, result(each.value, each.standard_error)]))} />
    <details>
      <summary>Record a result</summary>
      <${ChangeForm} action=${action} drafts=${[benchmark, value]} send=${send} verb="Record" refusal="The result was not recorded.">
        <${TextField} label="Benchmark" draft=${benchmark} list="benchmarks" placeholder="arena/win_rate" required />
        <datalist id="benchmarks">${known.map((each) => html`<option value=${each.benchmark} />`)}</datalist>
        <${TextField} label="Value" draft=${value} pattern="-?[0-9]*[.]?[0-9]+([eE]-?[0-9]{1,2})?" required />
        ${isNew && html`<${Choice} label="Direction" options=${["max", "min"].map((each) => [each, better(each)])} value=${way} onChoose=${setWay} />`}
      <//>
    </details>
    ${action.outcome}`;
}
