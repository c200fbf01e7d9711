#!/bin/bash
# Trains the example project in /tmp/examples. Copy its results/ over examples/results.
#
# Usage: make.sh [roller] [study] [sweep] [llm]
# PATH needs `registry`, `llama-quantize`, and a `python` with torch, transformers, peft, gguf,
# scikit-learn and lm_eval. MLAGENTS_PYTHON is a Python with mlagents 1.1.0.
set -euo pipefail
mkdir -p /tmp/examples && cp "$(dirname "$0")"/*.py /tmp/examples && cd /tmp/examples
export LOGNAME=trainer REGISTRY_HOST=trainer OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1

roller() {
    learn() { "$MLAGENTS_PYTHON" roller.py "$@"; }
    learn 0.002 16 24000 --run-id=roller_v1 --seed=1
    learn 0.0005 16 24000 --run-id=roller_v2 --seed=2 --initialize-from=roller_v1
    learn 0.05 16 24000 --run-id=roller_v3 --seed=3 --initialize-from=roller_v2
    # The wider network cannot use the optimizer state that it loads, and ML-Agents crashes.
    learn 0.0005 24 8000 --run-id=roller_wide --seed=4 --initialize-from=roller_v2 || true
}

study() { python study.py; }

sweep() { python sweep.py; }

llm() {
    train() { registry run -- python llm_train.py "$@"; }
    python llm_data.py
    train --data data/pretrain.jsonl --output results/llm/base --steps 400
    train --data data/math.jsonl --output results/llm/math --steps 600 \
        --model results/llm/base/checkpoint-400
    train --data data/chat.jsonl --output results/llm/chat --steps 200 \
        --model results/llm/math/checkpoint-600
    train --data data/support.jsonl --output results/llm/support-lora --steps 300 --lora \
        --model results/llm/chat/checkpoint-200
    python llm_ship.py
}

for part in ${@:-roller study sweep llm}; do "$part"; done
