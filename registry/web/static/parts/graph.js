// Runs as boxes, with a wire from each parent. dagre places them once the browser has sized them.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { html } from "../lib/html.js";
import { Button } from "./forms.js";

const ROW_GAP = 48;
/** A graph opens whole unless that would make it smaller than this, and hard to read. */
const LEGIBLE = 0.6;
const ZOOM_STEP = 1.25;
const [LEAST, MOST] = [0.05, 2];
/** Of the window's height. pictures.css has the same. */
const TALLEST = 0.8;

/**
 * A node has an `id`, a `kind` and its `content`; a wire has `from`, `to` and a `kind`.
 * The node with the id `inView` is scrolled to, if the graph is too large to open whole.
 */
export function Graph({ name, nodes, wires, inView }) {
  const frame = useRef(null);
  const [layout, setLayout] = useState(null);
  /** Null until the user zooms. */
  const [zoom, setZoom] = useState(null);
  const [roomWidth, setRoomWidth] = useState(0);
  const room = { width: roomWidth, height: TALLEST * innerHeight - 2 };
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setRoomWidth(frame.current.offsetWidth - 2));
    observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    let isCurrent = true;
    const boxes = [...frame.current.querySelectorAll(".node")];
    const sizes = boxes.map((box) => ({ width: box.offsetWidth, height: box.offsetHeight }));
    const whole = { ...room, width: frame.current.offsetWidth };
    import("dagre").then((dagre) => {
      const [down, across] = [false, true].map((way) => layOut(dagre, nodes, sizes, wires, way));
      const fitsBetter = fitted(across, whole) > Math.max(1.1 * fitted(down, whole), LEGIBLE);
      if (isCurrent) setLayout((last) => ((last?.isAcross ?? fitsBetter) ? across : down));
    });
    return () => {
      isCurrent = false;
    };
  }, [
    JSON.stringify([
      nodes.map((node) => [node.id, node.text]),
      wires.map((wire) => [wire.from, wire.to]),
    ]),
  ]);
  const whole = layout && roomWidth ? fitted(layout, room) : 1;
  const scale = zoom === "fit" ? whole : (zoom ?? (whole >= LEGIBLE ? whole : 1));
  /** The point of the graph to keep in the middle at the next change of scale. */
  const middle = useRef(null);
  useLayoutEffect(() => {
    const [place, box] = [middle.current ?? layout?.place(inView), frame.current];
    if (place)
      box.scrollTo(scale * place.x - box.clientWidth / 2, scale * place.y - box.clientHeight / 2);
    middle.current = null;
  }, [Boolean(layout), roomWidth > 0, inView, zoom]);
  // When boxes come or go, the one in view stays where it is on the screen.
  const anchor = useRef(null);
  useLayoutEffect(() => {
    const [before, place] = [anchor.current, layout?.place(inView)];
    if (before && place)
      frame.current.scrollBy(
        scale * place.x - before.scale * before.x,
        scale * place.y - before.scale * before.y,
      );
  }, [layout]);
  useLayoutEffect(() => {
    const place = layout?.place(inView);
    anchor.current = place && { ...place, scale };
  });
  const zoomBy = (factor) => {
    const box = frame.current;
    middle.current = {
      x: (box.scrollLeft + Math.min(box.clientWidth, scale * layout.width) / 2) / scale,
      y: (box.scrollTop + box.clientHeight / 2) / scale,
    };
    setZoom(Math.min(Math.max(scale * factor, LEAST), MOST));
  };
  const { width = 0, height = 0 } = layout ?? {};
  const box = (node) => {
    const at = layout?.place(node.id);
    const style = at
      ? { left: `${at.x - at.width / 2}px`, top: `${at.y - at.height / 2}px` }
      : { visibility: "hidden" };
    return html`<div key=${node.id} class="node ${node.kind ?? ""}" style=${style}>${node.content}</div>`;
  };
  const path = (wire) =>
    layout?.graph.hasEdge(wire.from, wire.to) &&
    html`<path class="wire ${wire.kind}" d=${route(layout, wire)} marker-end="url(#tip)" />`;
  return html`
    <div class="row zoom">
      <${Button} class="small" aria-label="Zoom out" isOff=${!layout || scale <= LEAST} onClick=${() => zoomBy(1 / ZOOM_STEP)}>−<//>
      <span class="faint small" role="status">${Math.round(100 * scale)}%</span>
      <${Button} class="small" aria-label="Zoom in" isOff=${!layout || scale >= MOST} onClick=${() => zoomBy(ZOOM_STEP)}>+<//>
      <${Button} class="small" onClick=${() => setZoom("fit")}>Fit<//>
    </div>
    <div class="graph scroll" ref=${frame} tabindex="0" role="group" aria-label=${name} aria-busy=${!layout}>
      <div class="sheet" style=${{ width: `${scale * width}px`, height: `${scale * height}px` }}>
        <div style=${{ transform: `scale(${scale})` }}>
          <svg width=${width} height=${height} aria-hidden="true">
            <marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto">
              <path d="M0 0L8 4L0 8z" />
            </marker>
            <g transform=${layout?.isAcross ? "matrix(0 1 1 0 0 0)" : null}>${wires.map(path)}</g>
          </svg>
          ${nodes.map(box)}
        </div>
      </div>
    </div>`;
}

const fitted = ({ width, height }, room) => Math.min(1, room.width / width, room.height / height);

/** Parents lie above their children. With `isAcross` that is mirrored, to put them on the left. */
function layOut(dagre, nodes, sizes, wires, isAcross) {
  const mirrored = (box) =>
    box && (isAcross ? { x: box.y, y: box.x, width: box.height, height: box.width } : { ...box });
  const graph = new dagre.graphlib.Graph().setGraph({
    nodesep: 14,
    ranksep: ROW_GAP,
    marginx: 6,
    marginy: 6,
  });
  for (const [at, node] of nodes.entries()) graph.setNode(node.id, mirrored(sizes[at]));
  for (const wire of wires) graph.setEdge(wire.from, wire.to, {});
  dagre.layout(graph);
  const { width, height } = mirrored(graph.graph());
  return { graph, isAcross, width, height, place: (id) => mirrored(graph.node(id)) };
}

/** Straight through each row of boxes, and bent between rows. One that closes a cycle goes up. */
function route({ graph }, { from, to }) {
  const [parent, child] = [graph.node(from), graph.node(to)];
  const way = Math.sign(child.y - parent.y);
  // dagre's inner points lie by turns between two rows and in one.
  const points = [parent, ...graph.edge(from, to).points.slice(1, -1), child];
  let path = `M${parent.x} ${parent.y + (way * parent.height) / 2}`;
  for (let at = 1; at < points.length - 1; at += 2) {
    const [before, { y }, after] = points.slice(at - 1, at + 2);
    const half = way * (ROW_GAP / 2);
    path += `V${y - half}C${before.x} ${y} ${after.x} ${y} ${after.x} ${y + half - 8 * way}`;
  }
  return `${path}V${child.y - (way * child.height) / 2}`;
}
