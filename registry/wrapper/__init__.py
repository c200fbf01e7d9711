"""`registry run`: runs a training, and leaves a manifest of what it read and how it ended.

`startup/sitecustomize.py` loads into each Python process of the training, and only appends lines
to a journal. All else happens in the wrapper's own process, where a fault cannot reach the
training: `process.py` runs the command, and `recorder.py` turns the journal into manifests.
"""
