-- The one run that a ref or a name means. A name means the present run before any other.
CREATE MACRO run_id_of(wanted) AS (
    SELECT CASE
        WHEN count(*) FILTER (r.ref = wanted) = 1 THEN min(r.run_id) FILTER (r.ref = wanted)
        WHEN count(*) = 0 THEN error('No run is named ' || wanted)
        ELSE error(wanted || ' could mean ' || string_agg(r.ref, ', ')) END
    FROM runs r WHERE r.ref = wanted OR r.name = wanted
);

-- The rows of ancestry for one run, nearest first.
CREATE MACRO ancestors(wanted) AS TABLE
SELECT * FROM ancestry WHERE run_id = run_id_of(wanted) ORDER BY behavior, depth;

-- The rows of ancestry that have this run as the ancestor, nearest first.
CREATE MACRO descendants(wanted) AS TABLE
SELECT * FROM ancestry WHERE ancestor_run_id = run_id_of(wanted) ORDER BY depth, run;

-- One metric across launches and back through parents, each up to its fork, by total_step.
CREATE MACRO stitched_curve(wanted, metric) AS TABLE
WITH RECURSIVE followed AS (
    SELECT * FROM metrics WHERE name = metric AND NOT abandoned
), firsts AS (
    SELECT run_id, behavior, min(step) AS step FROM followed GROUP BY run_id, behavior
), line AS (
    SELECT behavior AS of_behavior, run_id, behavior, 9223372036854775807 AS last_step,
        0::BIGINT AS shift, [run_id] AS seen
    FROM behaviors WHERE run_id = run_id_of(wanted)
    UNION ALL
    SELECT l.of_behavior, e.parent_run_id, e.parent_behavior,
        CASE WHEN e.continues
            THEN least(l.last_step, e.parent_step, coalesce(f.step - 1, e.parent_step))
            ELSE coalesce(e.parent_step, 0) END,
        l.shift - CASE WHEN e.continues THEN 0 ELSE coalesce(e.parent_step, 0) END,
        list_append(l.seen, e.parent_run_id)
    FROM line l
    JOIN lineage_edges e ON e.child_run_id = l.run_id AND e.behavior IS NOT DISTINCT FROM l.behavior
    JOIN runs p ON p.run_id = e.parent_run_id
    LEFT JOIN firsts f ON f.run_id = l.run_id AND f.behavior IS NOT DISTINCT FROM l.behavior
    WHERE e.is_main AND (e.parent_step IS NOT NULL OR p.kind = 'model')
        AND NOT list_contains(l.seen, e.parent_run_id)
), placed AS (
    SELECT *, shift - min(shift) OVER (PARTITION BY of_behavior) AS steps_before FROM line
)
SELECT m.run_id, m.run, l.of_behavior AS behavior, m.launch, m.step,
    m.step + l.steps_before AS total_step, m.value
FROM placed l JOIN followed m ON m.run_id = l.run_id AND m.behavior IS NOT DISTINCT FROM l.behavior
WHERE m.step <= l.last_step
ORDER BY 3, total_step, len(l.seen) DESC;
