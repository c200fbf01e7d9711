// A run's family, with the evidence for the edge that is chosen.

import { details, go, here, items, lineRef } from "../client.js";
import { badge, card, change, choice, facts, field, h, notice, put, runLink } from "../dom.js";
import { graph } from "../graph.js";

const DIRECTIONS = ["family", "ancestors", "descendants"];
const MOST_EDGES = 400;

export default async function lineage(search, ref) {
  const { run, behaviors } = await details(ref);
  const names = behaviors.map((each) => each.behavior);
  const behavior = names.find((name) => name === search.get("behavior")) ?? run.behavior;
  const direction = DIRECTIONS.find((name) => name === search.get("show")) ?? "family";
  const asked = { ref: lineRef(run.run_id, behavior), direction };
  const all = await items("/lineage", asked);
  const isLarge = all.length > MOST_EDGES;
  const edges = isLarge ? all.slice(0, MOST_EDGES) : await items("/lineage", { ...asked, changes: true });
  const select = (id, options, chosen) => choice(options, chosen, { id, onchange: (event) => go(here({ [id]: event.target.value, edge: null })) });
  const heading = h("div", { class: "row" }, h("h1", {}, "Lineage of ", runLink(run.run_id, run.ref)), h("span", { class: "grow" }),
    names.length > 1 && field("Behavior", select("behavior", names, behavior), "inline"), field("Show", select("show", DIRECTIONS, direction), "inline"));
  if (!edges.length) {
    return [heading, notice(`No ${direction} on record`, "If the other run is in another folder, ingest that too. ",
      h("code", {}, "registry similar RUN"), " lists runs with related weights, and ", h("code", {}, "registry link CHILD PARENT"), " sets a parent.")];
  }
  const panel = h("section", { class: "card", "aria-live": "polite" });
  const choose = (edge) => {
    put(panel, evidence(edge));
    for (const wire of picture.querySelectorAll(".edge")) wire.ariaPressed = Number(wire.dataset.edge) === edge.edge_id;
  };
  const picture = graph(edges, run.run_id, (edge) => {
    history.replaceState(null, "", here({ edge: edge.edge_id }));
    choose(edge);
  });
  choose(edges.find((edge) => edge.edge_id === Number(search.get("edge"))) ?? edges.find((edge) => edge.child_run_id === run.run_id) ?? edges[0]);
  return [heading,
    isLarge && notice(`The first ${MOST_EDGES} of ${all.length} edges`, "Show only ancestors or descendants, or list them all with ", h("code", {}, "registry lineage"), "."),
    h("div", { class: "split" }, card(null, h("div", { class: "scroll tall" }, picture),
      h("p", { class: "faint" }, "Solid: a file declares it. Dashed: inferred. Green: set by a person. A hollow dot: the fork's step is unknown. Choose an edge for its evidence.")),
    panel)];
}

function evidence(edge) {
  const parent = edge.parent_run_id == null ? (edge.is_external ? "external" : "not found") : runLink(edge.parent_run_id, edge.parent_ref);
  return [h("h2", {}, "Evidence"),
    facts({ Child: runLink(edge.child_run_id, edge.child_ref), Parent: parent, "Fork step": edge.parent_step ?? "unknown", Kind: edge.kind, Certainty: badge(edge.certainty), "As written": edge.reference }),
    h("p", {}, h("code", {}, edge.evidence)),
    edge.changes.length > 0 && [h("h2", {}, "Changed"),
      h("ul", { class: "plain scroll tall" }, edge.changes.map((d) => h("li", {}, h("code", {}, change(d)))))]];
}
