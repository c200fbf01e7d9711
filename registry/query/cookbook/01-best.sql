-- Which checkpoint still on disk is best, and how far is the final one below it?
WITH ranked AS (
    SELECT c.*, row_number() OVER (
        PARTITION BY run_id, behavior
        ORDER BY is_best DESC, CASE WHEN score_direction = 'min' THEN score ELSE -score END, step
    ) AS place
    FROM checkpoints c
    WHERE on_disk AND NOT is_stray AND score IS NOT NULL
)
SELECT c.run, c.behavior, c.step, c.score, c.score_name, c.is_best,
    CASE WHEN c.score_direction = 'min' THEN s.final_score - c.score
        ELSE c.score - s.final_score END AS above_final
FROM ranked c
JOIN run_summary s ON s.run_id = c.run_id AND coalesce(s.behavior, '') = coalesce(c.behavior, '')
WHERE c.place = 1 AND s.best_score IS NOT NULL
ORDER BY c.run, c.behavior
