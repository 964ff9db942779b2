#!/usr/bin/env bash
# Serve a small real model for the tests: .ci/model.sh DIR PORT
# Downloads are kept in DIR. The server is ready when http://127.0.0.1:PORT/health answers 200;
# then set AGENT_WORKFLOWS_TEST_MODEL=http://127.0.0.1:PORT/v1.
set -euo pipefail

if [ $# -ne 2 ]; then
    echo "Usage: $0 DIR PORT" >&2
    exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
dir=$(cd "$1" && pwd)
port=$2

server=$(command -v llama-server || echo "$dir/llama/bin/llama-server")
if [ ! -x "$server" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "Neither llama-server nor micromamba is on PATH. Install one of them." >&2
        exit 1
    fi
    micromamba create -y -q -p "$dir/llama" -c conda-forge 'llama.cpp=*=cpu*'
fi

if [ ! -f "$dir/smol.gguf" ]; then
    python3 -m venv "$dir/venv"
    "$dir/venv/bin/pip" install -q gguf huggingface-hub
    "$dir/venv/bin/python" - "$dir/source" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

files = ["config.json", "tokenizer.json", "model.safetensors"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=sys.argv[1], allow_patterns=files)
PYTHON
    # Renamed last, so that an interrupted conversion is not taken for a model.
    "$dir/venv/bin/python" "$here/to_gguf.py" "$dir/source" "$dir/smol.partial"
    mv "$dir/smol.partial" "$dir/smol.gguf"
fi

exec "$server" -m "$dir/smol.gguf" --host 127.0.0.1 --port "$port" -c 2048 -t 1 -np 1 \
    --jinja --chat-template-file "$here/chat_template.jinja"
