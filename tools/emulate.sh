#!/bin/sh
# Usage: emulate.sh arm|windows FOLDER [pytest's arguments]
# Cross-compiles the wheel in FOLDER, installs it in that platform's Python, and runs pytest there.
# A second run compiles only what changed. docs/appendix/platforms.md lists what must be installed.
set -eu
target=$1
mkdir -p "$2"
work=$(realpath "$2")
shift 2
unset PYTHONPATH PYTHONPYCACHEPREFIX
python=${PYTHON:-python3}
# The same version as here, so that byte code can be compiled natively.
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
prefix=$work/python

case $target in
arm)
    triplet=aarch64-linux-gnu system=linux cpu=aarch64 emulator=qemu-aarch64
    conda_platform=linux-aarch64 uv_platform=aarch64-manylinux_2_28 platform=linux-aarch64
    library=$prefix/lib/python$version headers=include/python$version suffix=.abi3.so
    libpython='"link_extensions": false'
    run() {
        qemu-aarch64 -cpu neoverse-n1 -L /usr/$triplet "$prefix/bin/python$version" "$@"
    }
    ;;
windows)
    triplet=x86_64-w64-mingw32 system=windows cpu=x86_64 emulator=wine
    conda_platform=win-64 uv_platform=x86_64-pc-windows-msvc platform=win-amd64
    library=$prefix/Lib headers=include suffix=.pyd
    # Meson reads the last key, which PEP 739 spells with an underscore.
    libpython="\"link_extensions\": true, \"dynamic\": \"python3.dll\", \"dynamic_stableabi\": \"python3.dll\",
        \"dynamic-stableabi\": \"$prefix/python3.dll\""
    # NumPy needs functions that Wine's own C runtime lacks.
    export WINEPREFIX="$work/wine" WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml='
    run() {
        # Python starts under Wine only if its streams are pipes, and sh has no pipefail.
        { true | wine "$prefix/python.exe" "$@" 2>&1 && echo 0 > "$work/status" || echo $? > "$work/status"; } | cat
        return "$(cat "$work/status")"
    }
    ;;
*)
    echo "the target must be arm or windows, got $target" >&2
    exit 2
    ;;
esac

for tool in micromamba $triplet-gcc $emulator; do
    command -v "$tool" > /dev/null || { echo "$tool is not installed; see docs/appendix/platforms.md" >&2; exit 2; }
done

if [ ! -f "$work/ready-$version" ]; then
    rm -rf "$prefix" "$work/build" "$work"/ready-*
    "$python" -m venv --clear "$work/host"
    "$work/host/bin/pip" install --quiet build 'meson>=1.10' meson-python Cython ninja patchelf uv
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$prefix" --platform $conda_platform --no-pyc \
        --override-channels --channel conda-forge "python=$version"
    touch "$work/ready-$version"
fi
PATH=$work/host/bin:$PATH

cat > "$work/python.json" <<END
{
    "schema_version": "1.0",
    "base_prefix": "$prefix",
    "platform": "$platform",
    "language": {"version": "$version"},
    "implementation": {"name": "cpython"},
    "abi": {"flags": [], "extension_suffix": "$suffix", "stable_abi_suffix": "$suffix"},
    "libpython": {$libpython},
    "c_api": {"headers": "$headers"}
}
END
cat > "$work/cross.ini" <<END
[binaries]
c = '$triplet-gcc'
ar = '$triplet-ar'
strip = '$triplet-strip'
[host_machine]
system = '$system'
cpu_family = '$cpu'
cpu = '$cpu'
endian = 'little'
END

# Below -O2, gcc fuses no multiply-adds, and the rounding would not be that of a release.
rm -rf "$work/dist"
_PYTHON_HOST_PLATFORM=$platform python -m build --wheel --no-isolation --outdir "$work/dist" \
    -Cbuild-dir="$work/build" -Ccompile-args=-j"${JOBS:-2}" -Csetup-args=-Doptimization=2 \
    -Csetup-args=--cross-file="$work/cross.ini" -Csetup-args=-Dpython.build_config="$work/python.json" \
    > "$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }

# Unlike pip, uv evaluates the requirements' markers for the other platform.
# cvxpy is left out, since its solver does not load under Wine 8.
uv pip install --quiet --python "$work/host/bin/python" --target "$library/site-packages" \
    --python-platform $uv_platform --only-binary :all: --reinstall-package structsparse \
    "$work"/dist/*.whl pytest hypothesis pandas scikit-learn
python -m compileall -qq -x '/tests?/' "$library" || true

if [ "$target" = arm ]; then
    for kernels in "$work"/build/structsparse_ext/lib*_neon.a.p; do
        $triplet-objdump -d "$kernels"/*.o | grep -q 'fml[as]' || { echo "no vector multiply-add in $kernels" >&2; exit 1; }
    done
fi

run -c 'import structsparse; structsparse.show_config()'
run -m pytest -q --assert=plain -p no:cacheprovider "$@"
