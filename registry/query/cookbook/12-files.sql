-- Which files, with hashes, make up this checkpoint?
SELECT c.step, f.path, f.format, f.size, f.sha256, f.on_disk
FROM checkpoints c
JOIN checkpoint_files f ON f.checkpoint_id = c.checkpoint_id
WHERE c.run = 'roller_v3' AND c.is_final
ORDER BY f.path
