// A family of runs: one lane each, along an axis of total steps, with a wire from each fork.

import { short, ticks } from "./chart.js";
import { change, show, svg } from "./dom.js";

const [LANE, TOP, LEFT, SPAN, LABELS, BEND] = [62, 40, 16, 500, 400, 14];

const parentKey = (edge) => (edge.parent_run_id == null ? `edge ${edge.edge_id}` : edge.parent_run_id);

// Lanes in drawing order. Later forks come first, so that no wire crosses a sibling's bar.
function layOut(edges) {
  const nodes = new Map();
  const node = (key, name, steps) => nodes.get(key) ?? nodes.set(key, { key, name, steps: steps ?? 0, children: [] }).get(key);
  for (const edge of edges) {
    const absent = `${edge.reference} (${edge.is_external ? "external" : "not found"})`;
    const parent = node(parentKey(edge), edge.parent_ref ?? absent, edge.parent_steps);
    const child = node(edge.child_run_id, edge.child_ref, edge.child_steps);
    parent.isAbsent = edge.parent_run_id == null;
    parent.steps = Math.max(parent.steps, edge.parent_step ?? 0);
    if (edge.is_main) Object.assign(child, { edge, parent }), parent.children.push(child);
  }
  const lanes = [];
  const all = [...nodes.values()];
  for (const root of [...all.filter((each) => !each.parent), ...all]) { // a cycle has no root
    for (const stack = [root]; stack.length;) {
      const each = stack.pop();
      if (each.lane != null) continue;
      const from = each.parent?.lane == null ? null : each.parent;
      each.start = from ? fork(from, each.edge) : 0;
      each.zero = from && each.edge.continues ? from.zero : each.start;
      each.end = Math.max(each.start, each.zero + each.steps);
      each.lane = lanes.push(each) - 1;
      stack.push(...each.children.toSorted((a, b) => fork(each, a.edge) - fork(each, b.edge) || b.name.localeCompare(a.name)));
    }
  }
  return { nodes, lanes };
}

const fork = (parent, edge) => (edge.parent_step == null ? parent.end : parent.zero + edge.parent_step);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const tail = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

function summary(edge) {
  const at = edge.parent_step == null ? "" : ` at ${show(edge.parent_step)}`;
  const changes = edge.changes.filter((d) => !/seed$/.test(d.key));
  const settings = changes.filter((d) => d.section === "settings");
  const shown = (settings.length ? settings : changes).slice(0, 2);
  const texts = shown.map((d) => cut(change({ ...d, key: d.section === "settings" ? d.key.split(".").at(-1) : d.key }), 38));
  const more = edge.changes.length - shown.length;
  const certainty = edge.certainty === "declared" ? "" : ` (${edge.certainty})`;
  return [edge.kind + at + certainty, ...texts, ...(more ? [`+${more}`] : [])].join(" · ");
}

export function graph(edges, chosenId, onchoose) {
  const { nodes, lanes } = layOut(edges);
  const total = lanes.reduce((most, each) => Math.max(most, each.end), 1);
  const x = (step) => LEFT + (step / total) * SPAN;
  const y = (each) => TOP + each.lane * LANE + 14;
  const begin = (each) => x(each.start) + (each.parent ? BEND : 0);
  const names = lanes.filter((each) => !each.isAbsent).map((each) => each.name);
  const differ = [...names[0]].findIndex((_, at) => names.some((name) => name[at] !== names[0][at]));
  const shared = names[0].lastIndexOf("/", differ < 0 ? Infinity : differ - 1) + 1; // their common folder
  const height = TOP + lanes.length * LANE;

  const wires = edges.map((edge) => {
    const [parent, child] = [nodes.get(parentKey(edge)), nodes.get(edge.child_run_id)];
    const from = Math.max(x(fork(parent, edge)), parent.parent ? begin(parent) : 0);
    const d = `M${from} ${y(parent)}V${y(child) - 8}q0 8 8 8H${Math.max(begin(child), edge.is_main ? from + BEND : 0)}`;
    if (edge.is_main) child.left = from + BEND;
    const onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), onchoose(edge));
    const label = `${child.name} from ${parent.name}: ${summary(edge)}`;
    return svg("g",
      { class: `edge ${edge.certainty}`, "data-edge": edge.edge_id, role: "button", tabindex: 0, "aria-label": label, onclick: () => onchoose(edge), onkeydown },
      svg("path", { class: "reach", d }), svg("path", { class: "wire", d }),
      svg("circle", { class: edge.parent_step == null ? "unknown" : null, cx: from, cy: y(parent), r: 4 }),
      edge.is_main && svg("text", { x: from + BEND, y: y(child) - 10 }, summary(edge)));
  });
  const bars = lanes.map((each) => {
    const left = each.left ?? begin(each);
    const name = svg("text", { class: "name", x: left, y: y(each) - (each.parent ? 26 : 10) }, tail(each.isAbsent ? each.name : each.name.slice(shared), 60), svg("title", {}, each.name));
    return svg("g", { class: each.isAbsent ? "absent" : each.key === chosenId ? "chosen" : null },
      svg("rect", { class: "bar", x: left, y: y(each) - 4, width: Math.max(8, x(each.end) - left), height: 8, rx: 4 }),
      each.isAbsent ? name : svg("a", { href: `/runs/${each.key}` }, name));
  });
  const axis = ticks([0, total], 6).filter(Number.isInteger).map((tick) => svg("text", { x: x(tick), y: 12 }, `╵${short(tick)}`));
  const picture = svg("svg", { class: "graph", width: LEFT + SPAN + LABELS, height, role: "group", "aria-label": "Lineage" },
    axis, svg("text", { x: x(total) + 64, y: 12 }, "steps, with ancestors"), bars, wires);
  requestAnimationFrame(() => {
    const box = picture.getBBox();
    if (box.width) picture.setAttribute("width", box.x + box.width + LEFT);
  });
  return picture;
}
