-- How many steps and active hours went into this model, each ancestor counted up to the fork?
WITH line AS (
    SELECT run_id AS model, behavior AS model_behavior, run_id, behavior, steps AS fork
    FROM run_summary WHERE run = 'roller_v3'
    UNION SELECT run_id, behavior, ancestor_run_id, ancestor_behavior, ancestor_step
    FROM ancestry WHERE run = 'roller_v3'
), spent AS (
    -- A copied folder repeats its original's launches, so a launch counts once, by its start.
    SELECT n.model, n.model_behavior, max(l.active_hours * CASE
        WHEN n.fork IS NULL OR n.fork >= l.last_step THEN 1
        WHEN n.fork <= l.first_step THEN 0
        ELSE CAST(n.fork - l.first_step AS DOUBLE PRECISION) / (l.last_step - l.first_step)
    END) AS hours
    FROM line n
    JOIN launches l ON l.run_id = n.run_id AND coalesce(l.behavior, '') = coalesce(n.behavior, '')
    GROUP BY n.model, n.model_behavior, l.started_at
)
SELECT s.run, s.behavior, s.total_steps, sum(h.hours) AS total_hours
FROM run_summary s
JOIN spent h ON h.model = s.run_id AND coalesce(h.model_behavior, '') = coalesce(s.behavior, '')
GROUP BY s.run_id, s.run, s.behavior, s.total_steps
ORDER BY s.run_id, s.behavior
