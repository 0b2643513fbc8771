#!/bin/sh
# Builds the wheel for 64-bit Arm and runs the kernels' tests under qemu, in the folder given as the first argument.
# Further arguments go to pytest: emulated floating point is slow, and -k saves time.
# Needs micromamba, and Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
set -eu
mkdir -p "$1"
work=$(realpath "$1")
shift
python=${PYTHON:-python3}
sysroot=/usr/aarch64-linux-gnu
packages=$work/arm/lib/python3.11/site-packages

if [ ! -f "$work/ready" ]; then
    rm -rf "$work/arm"
    "$python" -m venv "$work/host"
    "$work/host/bin/pip" install --quiet --no-compile build meson-python Cython ninja patchelf
    CONDA_OVERRIDE_GLIBC=2.36 micromamba create --quiet --yes --prefix "$work/arm" --platform linux-aarch64 --no-pyc \
        --channel conda-forge python=3.11
    "$work/host/bin/pip" install --quiet --target "$packages" --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy scipy pytest hypothesis pandas narwhals charset-normalizer
    touch "$work/ready"
fi

cat > "$work/arm-python" <<END
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L $sysroot "$work/arm/bin/python3.11" "\$@"
END
chmod +x "$work/arm-python"
cat > "$work/arm.ini" <<END
[binaries]
c = 'aarch64-linux-gnu-gcc'
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
python = '$work/arm-python'
exe_wrapper = ['qemu-aarch64', '-L', '$sysroot']
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END

unset PYTHONPATH
rm -rf "$work/dist" "$packages"/structsparse*
PATH=$work/host/bin:$PATH _PYTHON_HOST_PLATFORM=linux-aarch64 "$work/host/bin/python" -m build --wheel --no-isolation \
    --outdir "$work/dist" -Cbuild-dir="$work/build" -Csetup-args=--cross-file="$work/arm.ini"
"$python" -m zipfile --extract "$work"/dist/*.whl "$packages"

for table in kernels sampler32 sampler64 solver; do
    fused=$(aarch64-linux-gnu-objdump -d "$work/build/structsparse_ext/lib${table}_neon.a.p"/*.o | grep -c 'fml[as]' || true)
    echo "$table: $fused vector multiply-adds"
    [ "$fused" -gt 0 ]
done
STRUCTSPARSE_SIMD=neon "$work/arm-python" -m pytest -q -m kernels --assert=plain \
    tests/test_sampler.py tests/test_extension.py tests/test_golden.py tests/test_norms.py "$@"
