-- Which runs finished, stopped, diverged or still write, and where can each resume from?
SELECT r.ref, b.behavior, r.status,
    r.run_id IN (SELECT run_id FROM findings WHERE rule = 'non-finite' AND severity = 'error')
        AS diverged,
    max(c.step) AS resume_from
FROM runs r
LEFT JOIN behaviors b ON b.run_id = r.run_id
LEFT JOIN checkpoints c ON c.run_id = r.run_id AND coalesce(c.behavior, '') = coalesce(b.behavior, '')
    AND c.is_resumable AND NOT c.is_stray AND coalesce(c.weights_finite, TRUE)
WHERE r.presence = 'present'
GROUP BY r.run_id, r.ref, b.behavior, r.status
ORDER BY r.ref, b.behavior
