#!/bin/sh
# Usage: install_torch.sh PIP_COMMAND...
# On Linux without an NVIDIA GPU, installs the CPU build of torch from TORCH_CPU_INDEX. In every other case, and if that
# index is unreachable or the variable is empty, it installs nothing, and the project's dependency gives the default build.
set -eu
index=${TORCH_CPU_INDEX-https://download.pytorch.org/whl/cpu}
requirement=$(grep '^torch==' "$(dirname "$0")/../constraints.txt")

if [ "$(uname)" != Linux ] || [ -z "$index" ] || nvidia-smi --list-gpus >/dev/null 2>&1; then
    exit 0
fi
echo "No NVIDIA GPU found. Installing the CPU build of torch from $index."
# The index lacks the pinned versions of torch's dependencies, so those are installed with the project.
"$@" install --no-deps --retries 1 --timeout 10 --index-url "$index" "$requirement" ||
    echo "The CPU build is not available. Continuing with the default build, which includes gigabytes of CUDA libraries."
