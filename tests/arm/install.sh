#!/usr/bin/env bash
# Put a 64-bit Arm Python with sknest's dependencies into a folder, and a launcher that emulates it.
# It needs Debian 12 with the packages mmdebstrap and qemu-user, and uv on the PATH.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
mkdir -p "$1"
folder=$(realpath "$1")

rm -rf "$folder/root"
mmdebstrap --variant=extract --architectures=arm64 --include=python3,libstdc++6,tzdata \
    bookworm "$folder/root"

# Compiling to bytecode is much slower under emulation, and the result is the same.
python3.11 -m compileall -q "$folder/root/usr/lib/python3.11"

# The emulator looks for each file under this root first. torch and Numba read the processor's
# features from /proc/cpuinfo, and would otherwise find those of the host.
install -D "$here/cpuinfo" "$folder/root/proc/cpuinfo"

# Later wheels of torch for Arm bring several gigabytes of CUDA.
uv pip install --python-platform aarch64-manylinux_2_36 --python-version 3.11 --only-binary :all: \
    --compile-bytecode --target "$folder/root/usr/lib/python3/dist-packages" \
    --requirements "$here/../../pyproject.toml" torch==2.9.1 pandas polars pyarrow pytest pytest-xdist

cat > "$folder/python" <<END
#!/bin/sh
# With -0, sys.executable is this launcher, so the processes that Python starts are emulated too.
export PYTHONHOME="$folder/root/usr"
exec qemu-aarch64 -cpu neoverse-n1 -L "$folder/root" -0 "$folder/python" \\
    "$folder/root/usr/bin/python3.11" "\$@"
END
chmod +x "$folder/python"
