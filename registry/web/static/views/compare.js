// Chosen runs side by side; or, with none chosen, all runs grouped by equal settings.

import { chart } from "../chart.js";
import { asRef, details, go, here, items, lineRef } from "../client.js";
import { card, choice, failure, field, h, notice, runLink, table } from "../dom.js";

const MOST_RUNS = 12;
const MOST_GROUPS = 200;

export default async function compare(search) {
  const chosen = search.getAll("run");
  return [h("h1", {}, "Compare"), await (chosen.length ? sideBySide(chosen, search) : allGroups(search))];
}

async function sideBySide(chosen, search) {
  const found = await Promise.all(chosen.slice(0, MOST_RUNS).map(details));
  const behaviors = found.map((each) => each.behaviors.find((b) => b.behavior === each.run.behavior));
  const metrics = [...new Set(behaviors.flatMap((b) => b?.metrics ?? []))].sort();
  const metric = [search.get("metric"), ...behaviors.map((b) => b?.score_curve)].find((name) => metrics.includes(name)) ?? metrics[0];
  const [groups, ...lines] = await Promise.all([
    items("/compare", { ref: chosen.map(asRef), metric }),
    ...found.map(async ({ run }, colour) => {
      const has = behaviors[colour]?.metrics.includes(metric);
      const points = has ? await items("/curves", { ref: lineRef(run.run_id, run.behavior), metric, points: 500 }) : [];
      return { label: run.ref, colour, points: points.map((point) => [point.step, point.value]) };
    }),
  ]);
  const settings = found.map((each) => new Map(
    each.settings.filter((s) => [null, each.run.behavior].includes(s.behavior)).map((s) => [s.key, s.value])));
  const differing = [...new Set(settings.flatMap((each) => [...each.keys()]))].sort()
    .filter((key) => new Set(settings.map((each) => each.get(key)).filter((value) => value !== undefined)).size > 1);
  const figures = { "Best score": "best_score", "Final score": "final_score", Steps: "steps", Parent: "parent_run" };
  const rows = [
    ...Object.entries(figures).map(([title, name]) => [title, found.map(({ run }) => run[name])]),
    ...differing.map((key) => [key, settings.map((each) => each.get(key))]),
  ];
  return [
    chosen.length > MOST_RUNS && notice(`The first ${MOST_RUNS} of ${chosen.length} runs are drawn`, "The groups below cover them all."),
    metric && card(null, field("Metric", choice(metrics, metric, { id: "metric", onchange: (event) => go(here({ metric: event.target.value })) }), "inline"),
      chart(metric, lines.filter((line) => line.points.length))),
    card("What differs", table([["", ([title]) => title, "name wide"],
      ...found.map(({ run }, at) => [runLink(run.run_id, run.ref), ([, values]) => values[at], "name"])], rows, { keepEmpty: true })),
    groupCard(groups),
  ];
}

async function allGroups(search) {
  const asked = Object.fromEntries(["where", "metric", "step"].map((name) => [name, search.get(name)]));
  const onsubmit = (event) => {
    event.preventDefault();
    go(here({ ...Object.fromEntries(new FormData(event.target)), all: true }));
  };
  const input = (name, placeholder, type) => h("input", { id: name, name, type, placeholder, value: asked[name] });
  const form = h("form", { class: "row fields", onsubmit },
    field("Filter", input("where", "name ~ sweep"), "grow double"), field("Metric", input("metric", "the score"), "grow"),
    field("At step", input("step", "the last in common", "number")), h("button", { class: "primary" }, "Group"));
  const advice = h("p", { class: "faint" }, "To see curves side by side, select runs in ", h("a", { href: "/" }, "the list"), ".");
  // Grouping reads every run's curve, so a large registry waits to be asked.
  const isLarge = !search.size && (await items("/runs", { limit: 1000 })).length === 1000;
  if (isLarge) return [form, notice("Choose which runs to group", "Give a filter above, or press Group for all of them."), advice];
  try {
    return [form, advice, groupCard(await items("/compare", asked))];
  } catch (error) {
    if (![400, 404, 409].includes(error.status)) throw error;
    return [form, failure(error, "Correct it above.")];
  }
}

function groupCard(groups) {
  if (!groups.length) return notice("Nothing to group", "No run with curves or checkpoints matches. Loosen the filter, or ingest some runs.");
  const link = (ref) => h("div", {}, h("a", { href: `/runs/${encodeURIComponent(ref)}` }, ref));
  const settings = (group) => {
    const all = Object.entries(group.settings).map(([key, value]) => `${key}=${value}`);
    const text = h("code", {}, all.join(" "));
    return all.length > 6 ? h("details", {}, h("summary", {}, `${all.length} settings`), text) : all.length ? text : null;
  };
  const shown = groups.length > MOST_GROUPS ? groups.toSorted((a, b) => b.count - a.count).slice(0, MOST_GROUPS) : groups;
  return card(`Grouped by equal settings and parent${shown === groups ? "" : `: the largest ${MOST_GROUPS} of ${groups.length} groups`}`, table([
    ["Runs", (g) => g.runs.map(link), "name"], ["Metric", (g) => g.metric], ["Step", (g) => g.step], ["Count", (g) => g.count], ["Seeds", (g) => g.seeds],
    ["Mean", (g) => g.mean], ["Std", (g) => g.std], ["Min", (g) => g.min], ["Max", (g) => g.max], ["Parent", (g) => g.parent, "name"], ["Settings that differ", settings, "name"],
  ], shown));
}
