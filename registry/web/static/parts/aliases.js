// Every alias of the registry, with its history and its requirements.

import { modelPage } from "../lib/address.js";
import { call, change, idRef, Refusal } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { counted, when } from "../lib/format.js";
import { html } from "../lib/html.js";
import { calling, useAnswer } from "../lib/loading.js";
import { Badge, Card, Failure, Hint, TargetLink } from "./basics.js";
import { ChangeForm, Confirmed, submitting, TextField, useAction } from "./forms.js";
import { RemoveAlias, setAlias } from "./labels.js";
import { Table } from "./table.js";

const HISTORY = [
  {
    title: "Target",
    value: (a) => a.ref,
    cell: (a) => html`<${TargetLink} to=${a} />`,
    kind: "name",
  },
  { title: "Set by", value: (a) => a.actor },
  { title: "From (UTC)", value: (a) => a.set_at, cell: (a) => when(a.set_at) },
  {
    title: "Until (UTC)",
    value: (a) => a.replaced_at,
    cell: (a) => when(a.replaced_at) || "now",
    kind: "minor",
  },
  { title: "Ended by", value: (a) => a.replaced_by, kind: "minor" },
];
const TARGET = "a run, run@step or run@steady";

export const Aliases = () => html`<${Card} title="Aliases"><${AliasList} /><${NewAlias} /><//>`;

/** All aliases, or `only` those with these names. */
export function AliasList({ only }) {
  const [targets, rules] = [
    useAnswer(calling("aliases", { history: true })),
    useAnswer(calling("protections")),
  ];
  const histories = Map.groupBy(targets.data?.items ?? [], (each) => each.alias);
  const protections = new Map((rules.data?.items ?? []).map((each) => [each.alias, each]));
  const all = [...new Set([...histories.keys(), ...protections.keys()])].sort();
  const names = all.filter((name) => !only || only.includes(name));
  return html`
    <${Failure} error=${targets.error ?? rules.error} />
    ${targets.data && !names.length && html`<${Hint}>There is none. An alias such as production gives a model a name that others can fetch.<//>`}
    <ul class="plain">
      ${names.map((name) => html`<${Alias} key=${name} name=${name} history=${histories.get(name) ?? []} protection=${protections.get(name)} isNarrow=${Boolean(only)} />`)}
    </ul>`;
}

function NewAlias() {
  const [action, name, target] = [
    useAction(),
    useDraft("new alias"),
    useDraft("new alias's target"),
  ];
  return html`
    <${ChangeForm} action=${action} drafts=${[name, target]} verb="Set alias" refusal="The alias was not set."
      send=${() => setAlias(name.text.trim().replace(/^@/, ""), target.text.trim(), null)}>
      <${TextField} label="New alias" draft=${name} placeholder="production" required />
      <${TextField} label="Its target" draft=${target} placeholder=${TARGET} required />
    <//>
    ${action.outcome}`;
}

function Alias({ name, history, protection, isNarrow }) {
  const current = history.find((each) => each.replaced_at == null);
  const [action, target] = [useAction(), useDraft(`target of ${name}`)];
  const by = (actor, time) =>
    html`<span class="faint">${[actor, when(time)].filter(Boolean).join(", ")}</span>`;
  const restore = (earlier) => () =>
    action.run("The alias was left as it is.", () => setAlias(name, idRef(earlier), current));
  const restoring = {
    title: "Restore",
    head: html`<span class="unseen">Restore</span>`,
    cell: (earlier) =>
      idRef(earlier) !== (current && idRef(current)) &&
      html`<${Confirmed} key=${earlier.set_at} verb="Restore" question="${name} will mean ${earlier.ref}." onConfirm=${restore(earlier)} />`,
  };
  const columns = [
    ...(isNarrow
      ? [
          { ...HISTORY[0], kind: "value" },
          { ...HISTORY[2], kind: "small" },
        ]
      : HISTORY),
    restoring,
  ];
  return html`<li aria-label="Alias ${name}" tabindex="-1">
    <div class="row">
      <h3>${current ? html`<a class="badge alias" href=${modelPage(`@${name}`)}>@${name}</a>` : html`<span class="badge alias">@${name}</span>`}</h3>
      ${current ? html`<${TargetLink} to=${current} />${by(current.actor, current.set_at)}` : html`<span class="faint">not set</span>`}
      ${protection && html`<${Badge} text="protected" />`}
    </div>
    ${
      protection &&
      html`<p>It requires finite, complete and available weights${protection.requirements.map((each) => html`, <code>${each}</code>`)}.${" "}
        ${by(protection.actor, protection.set_at)}</p>`
    }
    <details>
      <summary>Move, protect or remove it</summary>
      <${ChangeForm} action=${action} drafts=${[target]} verb="Move alias" refusal="The alias was left as it is."
        send=${() => setAlias(name, target.text.trim(), current)}>
        <${TextField} label="New target" draft=${target} placeholder=${TARGET} required />
      <//>
      <${Protection} name=${name} protection=${protection} action=${action} />
      ${current && html`<p><${RemoveAlias} key=${current.set_at} alias=${current} action=${action} /></p>`}
    </details>
    ${action.outcome}
    ${
      history.length > 0 &&
      html`<details open=${isNarrow}><summary>History: ${counted(history.length, "target")}</summary>
        <${Table} name="history of ${name}" columns=${columns} rows=${history.toReversed()} />
      </details>`
    }
  </li>`;
}

const requirementsIn = (text) =>
  text
    .split(";")
    .map((each) => each.trim())
    .filter(Boolean);
const rulesText = (protection) => protection?.requirements.join("; ") ?? "";

function Protection({ name, protection, action }) {
  const rules = useDraft(`requirements of ${name}`, rulesText(protection));
  // An edit is of the rule that it began with, even if the page has shown a newer one since.
  const expect = requirementsIn(rules.basis);
  const asEdited = protection || expect.length ? { expect } : { if_unset: true };
  const explain = async (error) => {
    const all = error.code === "conflict" ? (await call("protections", {})).items : [];
    const now = all.find((each) => each.alias === name);
    if (error.code !== "conflict") throw error;
    rules.rebase(rulesText(now));
    const did = now
      ? `${now.actor ?? "Someone"} has set it to \`${rulesText(now) || "no requirement"}\``
      : "It was lifted";
    throw new Refusal(409, {
      message: `${did} meanwhile. Press again to replace that with yours.`,
    });
  };
  const unprotect = () =>
    action.run("It is still protected.", () =>
      change("unprotect", { alias: name, expect: protection.requirements }),
    );
  // The field goes on showing what is sent, so a second press cannot bring the old rules back.
  const protect = () =>
    action.run("Its protection was left as it is.", () =>
      change("protect", { alias: name, require: requirementsIn(rules.text), ...asEdited }).then(
        (answer) => {
          rules.rebase(rulesText(answer));
          return answer;
        },
        explain,
      ),
    );
  return html`
    <form class="row fields" onSubmit=${submitting(protect)}>
      <${TextField} label="Requirements, with ; between" draft=${rules} placeholder="arena/win_rate >= 0.6" />
      <button>Protect</button>
    </form>
    ${protection && html`<p><${Confirmed} key=${protection.set_at} verb="Unprotect" question="It will take any target." onConfirm=${unprotect} /></p>`}`;
}
