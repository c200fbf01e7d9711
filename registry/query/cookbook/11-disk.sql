-- How much disk do each run's checkpoints take?
SELECT run, count(*) AS files, sum(size) AS bytes
FROM checkpoint_files
WHERE on_disk
GROUP BY run_id, run
ORDER BY bytes DESC, run
