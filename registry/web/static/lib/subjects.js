// One behavior of a run, with its own part of what `show` answers.

import { behaviorRef } from "./api.js";

export function subjectOf(details, behavior = { behavior: null, metrics: [] }) {
  const { run, behaviors } = details;
  const own = (rows) => rows.filter((row) => [null, behavior.behavior].includes(row.behavior));
  const checkpoints = own(details.checkpoints);
  const scored = checkpoints.filter(
    (each) => each.score != null && each.step != null && !each.is_stray,
  );
  const hasCurve = behavior.metrics.includes(behavior.score_curve);
  return {
    run,
    behavior,
    checkpoints,
    scored,
    ref: behaviorRef(run.run_id, behavior.behavior),
    label: behaviors.length > 1 ? `${run.ref}/${behavior.behavior}` : run.ref,
    isShort: run.is_short && run.behavior === behavior.behavior,
    mainMetrics: behavior.metrics.filter((name) => details.main_metrics.includes(name)),
    launches: own(details.launches),
    parents: own(details.parents),
    findings: own(details.findings),
    settings: own(details.settings),
    /** The chart that its checkpoints are drawn on, even if there is no curve. */
    scoreMetric: hasCurve ? behavior.score_curve : scored[0]?.score_name,
  };
}
