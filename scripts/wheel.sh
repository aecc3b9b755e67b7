#!/usr/bin/env bash
# Builds the portable wheel into build/dist. The compiler and the libraries are conda-forge's, so the
# wheel does not depend on the machine that builds it.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$PWD/build/wheel
tools=$work/tools

if [[ $(uname -m) != x86_64 ]]; then
    echo "wheel.sh: the portable wheel is for x86-64. On $(uname -m), use: pip wheel --no-deps ." >&2
    exit 1
elif ! command -v micromamba >/dev/null; then
    echo "wheel.sh: this needs micromamba, to install from conda-forge" >&2
    exit 1
fi

conda() { micromamba "$@" --quiet --yes --channel conda-forge; }

# Usage: unlink_from LIBRARY NEEDED...
unlink_from() {
    local file needed
    file=$(realpath "$tools/lib/$1")
    cp "$file" "$file.new" && mv "$file.new" "$file" # it was a hard link into micromamba's cache
    for needed in "${@:2}"; do
        patchelf --remove-needed "$needed" "$file"
    done
}

# Later builds of Clp need a newer libstdc++ than manylinux_2_28 has. Of Cbc, only the headers are used.
install_solvers() {
    conda install --prefix "$tools" --no-deps coin-or-clp=1.17.7=h256e9bb_0 \
        coin-or-utils=2.11.6=h573740c_0 coin-or-{osi,cgl,cbc}
    # Clp calls nothing of readline, which is under the GPL.
    unlink_from libClp.so libreadline.so.8 libncurses.so.6 libtinfo.so.6
    # packaging/wheel/lapack.c takes LAPACK's place.
    unlink_from libCoinUtils.so liblapack.so.3 libblas.so.3
    x86_64-conda-linux-gnu-objcopy --redefine-sym dgetrf_=clapack_dgetrf \
        --redefine-sym dgetrs_=clapack_dgetrs "$tools"/lib/liblapack{,_renamed}.a
}

install_tools() {
    conda create --prefix "$tools" --file packaging/wheel/environment.yml
    "$tools/bin/python" -m pip install --quiet --no-compile --no-deps onnx==1.17.0 # for its schema
    "$tools/bin/python" -m pip install --quiet --no-compile -r packaging/wheel/requirements.txt
    install_solvers
    rm "$tools/include/iconv.h" # GNU libiconv's, which would hide glibc's own
    # An adapter takes only the header of its MPI.
    conda create --prefix "$work/openmpi" openmpi=4.1
    conda create --prefix "$work/mpich" --no-deps mpich=4.0
    conda create --prefix "$work/abi" --no-deps mpich=5
}

unset CFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH PYTHONPATH
export PIP_ROOT_USER_ACTION=ignore
export PATH=$tools/bin:$PATH PKG_CONFIG_LIBDIR=$tools/lib/pkgconfig CC=x86_64-conda-linux-gnu-gcc

recipe=$(cat scripts/wheel.sh packaging/wheel/{environment.yml,requirements.txt} | sha256sum)
if [[ ! -f $work/recipe || $(<"$work/recipe") != "$recipe" ]]; then
    echo "== Installing the tools"
    rm -rf "$work"
    install_tools
    echo "$recipe" >"$work/recipe"
fi

echo "== Building"
rm -rf "$work"/{plain,repaired} build/dist
settings=(
    NETFOLD_PORTABLE=ON
    "CMAKE_PREFIX_PATH=$tools"
    "CMAKE_INSTALL_RPATH=$tools/lib" # where auditwheel finds the libraries
    "NETFOLD_MPICC=$work/openmpi/bin/mpicc;$work/mpich/bin/mpicc;$work/abi/bin/mpicc_abi"
    "PROTOC=$tools/bin/protoc"
    "ONNX_SCHEMA=$tools/lib/python3.10/site-packages/onnx/onnx.proto"
)
python -m pip wheel --quiet --no-deps --wheel-dir "$work/plain" \
    "${settings[@]/#/--config-settings=cmake.define.}" --config-settings="build-dir=$work/cmake" .

echo "== Bundling the libraries"
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --strip \
    --wheel-dir "$work/repaired" "$work"/plain/*.whl
python scripts/wheel_finish.py "$tools" "$work"/repaired/*.whl build/dist
auditwheel show build/dist/*.whl
abi3audit --strict build/dist/*.whl
ls -l build/dist/*.whl
