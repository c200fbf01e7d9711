-- Did warm starts reach a score sooner than cold starts?
WITH reached AS (
    SELECT run_id, behavior,
        min(CASE WHEN value >= 0 THEN step END) AS step
    FROM metrics
    WHERE name = 'Environment/Cumulative Reward' AND NOT abandoned
    GROUP BY run_id, behavior
)
SELECT r.behavior, CASE WHEN e.edge_id IS NULL THEN 'cold' ELSE 'warm' END AS kind_of_start,
    count(*) AS runs, count(r.step) AS reached, avg(r.step) AS mean_step
FROM reached r
LEFT JOIN lineage_edges e ON e.child_run_id = r.run_id AND e.is_main
    AND coalesce(e.behavior, '') = coalesce(r.behavior, '')
GROUP BY 1, 2
ORDER BY 1, 2
