-- Where did this run come from, back to the root, and on what evidence?
WITH line AS (
    SELECT run_id, behavior, 0 AS depth FROM behaviors WHERE run = 'roller_v3'
    UNION SELECT ancestor_run_id, ancestor_behavior, depth FROM ancestry WHERE run = 'roller_v3'
)
SELECT l.depth + 1 AS depth, e.child_run, e.parent_run, e.parent_step, e.certainty, e.evidence
FROM line l
JOIN lineage_edges e ON e.child_run_id = l.run_id AND coalesce(e.behavior, '') = coalesce(l.behavior, '')
ORDER BY 1, e.child_run, e.edge_id
