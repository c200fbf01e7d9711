-- What descends from this bad checkpoint? A child that forked before its step does not.
SELECT run, behavior, depth, ancestor_step AS forked_at, certainty
FROM ancestry
WHERE ancestor_run = 'roller_v1' AND (ancestor_step >= 2000 OR ancestor_step IS NULL)
ORDER BY depth, run, behavior
