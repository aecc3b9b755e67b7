#!/usr/bin/env bash
# Installs what is missing for the named purposes: build, lab, deb, test, python, coverage, fuzz,
# bench, deploy, zsh. Debian packages come through apt-get. Python packages go into .venv, the
# benchmark's newer MPIs into build/peers, and the tools that check the deployment files into
# build/deploy.
set -euo pipefail
cd "$(dirname "$0")/.."

debian=()
python=()
conda=()
intel_mpi=
deploy=
for purpose in "$@"; do
    case $purpose in
    build)
        debian+=(gcc libc6-dev make cmake pkg-config)
        debian+=(libssl-dev libgcrypt20-dev libjansson-dev libevent-dev)
        debian+=(libyaml-dev libxml2-dev coinor-libclp-dev coinor-libcbc-dev graphviz)
        debian+=(libisal-dev libxxhash-dev libpcap-dev libarchive-dev)
        debian+=(libprotobuf-c-dev protobuf-c-compiler libonnx-dev libbpf-dev clang python3-dev)
        ;;
    lab) debian+=(iproute2 nftables) ;;
    deb) debian+=(dpkg-dev file) ;;
    test)
        debian+=(libcmocka-dev openssl binutils clang-format clang-tidy shellcheck)
        debian+=(openmpi-bin libopenmpi-dev mpich libmpich-dev gfortran groff-base git)
        debian+=(chromium ethtool abigail-tools bubblewrap zstd)
        debian+=(systemd) # for systemd-analyze alone
        debian+=(lammps lammps-examples hpcc python3-mpi4py dataset-fashion-mnist libonnx-testdata)
        debian+=(python3-venv)
        ;;
    zsh) debian+=(zsh) ;;
    coverage) debian+=(gcovr) ;;
    fuzz) debian+=(libcmocka-dev libclang-rt-dev xz-utils) ;;
    python) python+=(tests/requirements.txt) ;;
    bench)
        debian+=(openmpi-bin libopenmpi-dev dataset-fashion-mnist fortunes time ethtool iperf3)
        debian+=(jq xz-utils zstd)
        python+=(bench/requirements.txt)
        conda+=(openmpi=5 mpich=5 libfabric) # Open MPI brings UCC, and Intel MPI needs libfabric
        intel_mpi=2021.19.0
        ;;
    deploy) deploy=$PWD/build/deploy ;;
    *)
        echo "setup.sh: unknown purpose '$purpose'" >&2
        exit 2
        ;;
    esac
done
((${#python[@]} == 0)) || debian+=(python3-venv)

install_debian() {
    local missing=() root=() package
    for package in "${debian[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    echo "Installing ${missing[*]}"
    ((EUID == 0)) || root=(sudo)
    "${root[@]}" apt-get update -qq &&
        "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Without the packages a later step may still work, as it does where the libraries came another way.
if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian. Have the like of these installed: ${debian[*]}"
elif ! install_debian; then
    echo "Could not install them; going on without." >&2
fi

for requirements in "${python[@]}"; do
    installed=.venv/$(dirname "$requirements").installed
    cmp -s "$requirements" "$installed" && continue
    [[ -x .venv/bin/pip ]] || /usr/bin/python3 -m venv .venv
    # uv takes half the time, but does not know pip's settings for mirrors and certificates.
    pip=(.venv/bin/pip install --quiet --no-compile --disable-pip-version-check)
    { "${pip[@]}" uv==0.13.15 && .venv/bin/uv pip install --quiet --no-cache --python .venv/bin/python \
        -r "$requirements"; } || "${pip[@]}" -r "$requirements"
    cp "$requirements" "$installed"
done

for package in "${conda[@]}"; do
    prefix=$PWD/build/peers/${package%=*}
    [[ -d $prefix/lib ]] ||
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$package" ||
        echo "Could not install $package with micromamba; going on without." >&2
done

if [[ $intel_mpi && -d build/peers/libfabric && ! -d build/peers/intelmpi ]]; then
    .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --no-warn-script-location \
        --prefix build/peers/intelmpi "impi-rt==$intel_mpi" "impi-devel==$intel_mpi" ||
        echo "Could not install Intel MPI; going on without." >&2
fi

# Prometheus is only unpacked, because installing its package would start a service.
if [[ $deploy && ! -e $deploy/installed ]]; then
    rm -rf "$deploy"
    mkdir -p "$deploy"
    (cd "$deploy" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb prometheus)
    .venv/bin/pip install --quiet --no-compile --disable-pip-version-check --target "$deploy/python" \
        kubernetes-validate==1.37.0
    touch "$deploy/installed"
fi
