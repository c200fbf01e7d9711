-- What is the whole curve, across resumes and back through parents?
WITH line AS (
    SELECT run_id, behavior, steps AS fork, 0 AS depth FROM run_summary WHERE run = 'roller_v3'
    UNION SELECT ancestor_run_id, ancestor_behavior, ancestor_step, depth
    FROM ancestry WHERE run = 'roller_v3'
)
SELECT m.run, m.launch, m.step, m.step + s.total_steps - s.steps AS total_step, m.value
FROM line l
JOIN run_summary s ON s.run_id = l.run_id AND coalesce(s.behavior, '') = coalesce(l.behavior, '')
JOIN metrics m ON m.run_id = l.run_id AND coalesce(m.behavior, '') = coalesce(l.behavior, '')
WHERE m.name = 'Environment/Cumulative Reward' AND NOT m.abandoned AND m.step <= l.fork
ORDER BY l.depth DESC, m.step
