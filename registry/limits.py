"""How much a file may ask of us. Past a limit it is refused, and the message names the limit."""

MIB = 1024 * 1024

# Text files
TEXT_BYTES = 256 * MIB  # a JSON, CSV or JSON Lines file
YAML_BYTES = 4 * MIB
NESTING = 100  # levels of lists and mappings
YAML_NODES = 1_000_000  # values after aliases are expanded
SNIFF_BYTES = 16 * MIB  # a .json or .txt file that might be a manifest or a status file

# Event files
EVENT_RECORD_BYTES = 256 * MIB

# Checkpoints
PICKLE_BYTES = 64 * MIB
ZIP_EXPANSION = 200  # times its compressed size that a large member may grow to
