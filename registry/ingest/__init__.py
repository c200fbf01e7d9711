"""From folders to rows: scan, skip the unchanged, read in parallel, write, derive."""
