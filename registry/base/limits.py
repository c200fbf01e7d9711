"""How much a file may ask of us. Past a limit it is refused, and the message names the limit."""

MIB = 1024 * 1024

# Text files
TEXT_BYTES = 128 * MIB  # a file that is read whole: JSON, or a table in a trainer's own format
TEXT_VALUES = 3_000_000  # in such a file
YAML_BYTES = 4 * MIB
NESTING = 100  # levels of lists and mappings
YAML_NODES = 1_000_000  # values after aliases are expanded
SNIFF_BYTES = 16 * MIB  # a .json or .txt file that might be a manifest or a status file
RESULTS_BYTES = 16 * MIB  # a file of checkpoints' results, such as eval_results.json
NPZ_VALUES = 8_388_608  # a number in a Python list takes 32 bytes

# Logs. One in CSV or JSON Lines is read in pieces, and may be of any size.
LOG_VALUES = 20_000_000  # with its steps and times
LOG_LINE_BYTES = 16 * MIB
LOG_CURVES = 100_000  # a metric counts once in each launch
LOG_LAUNCHES = 5_000  # with more, all its points are kept as those of one
EVENT_RECORD_BYTES = 256 * MIB
WANDB_RECORD_BYTES = 64 * MIB

# Checkpoints
PICKLE_BYTES = 64 * MIB
PICKLE_STEPS = 5_000_000  # instructions of a pickle and work on them; a tensor takes about 50
DISTRIBUTED_STEPS = 25_000_000  # the same for a `.metadata`, where each chunk takes about 50
ONNX_FIELDS = 1_000_000  # nodes, and the fields of initializers
MODEL_HEADER_VALUES = 4_000_000  # in a JSON header, where a tensor takes about 8
ZIP_EXPANSION = 200  # times its size that an archive may grow to, beyond ZIP_ALLOWANCE
ZIP_ALLOWANCE = 16 * MIB
ZIP_MEMBERS = 500_000
MODEL_HEADER_BYTES = 64 * MIB  # a safetensors header, a shard index or a zip directory
TENSORS = 500_000  # in one model
TENSOR_RANK = 32
TENSOR_NAME_LENGTH = 1024
VIEW_EXPANSION = 64  # times its size that a file's tensors may take to read, beyond VIEW_ALLOWANCE
VIEW_ALLOWANCE = 256 * MIB
OPTIMIZER_GROUPS = 20_000

# The vault and the server
SUPPORT_FILE_BYTES = 64 * MIB  # a config, tokenizer or normalizer that goes with a checkpoint
REMEMBERED_FILE_BYTES = MIB // 4  # such a file in the database; a config can have YAML_BYTES
REQUEST_BYTES = 1 * MIB  # the body of a request, except for these two and an upload to the vault
CALL_BYTES = 16 * MIB  # under /api/v1/call/
PUSH_BYTES = 256 * MIB  # one batch of a push, unpacked: about 8M points of one run

# A checkpoint's other values. Past these, the value is left out and the file is still read.
VALUE_LIST_ITEMS = 256
VALUE_MAPPING_ITEMS = 2_000
VALUE_TEXT_LENGTH = 8_192
VALUE_NESTING = 24
VALUE_BYTES = 2 * MIB  # all of them together, roughly as JSON
