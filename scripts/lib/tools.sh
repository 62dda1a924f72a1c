# Sourced by the scripts: moves to the checkout, and installs missing tools from PyPI into .tools/.

root=$(dirname "$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")")
cd "$root"
tools=$root/.tools
python=$tools/venv/bin/python
release=$(realpath -m "${CARGO_TARGET_DIR:-target}")/release
export PATH=$tools/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

have() { command -v "$1" >/dev/null; }

pip_install() {
    [ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
    "$python" -m pip install --quiet --disable-pip-version-check "$@"
}

# Puts single programs of the virtual environment on the PATH, where its Python would hide the user's.
expose() {
    mkdir -p "$tools/bin"
    for program; do ln -sfn "../venv/bin/$program" "$tools/bin/$program"; done
}

need_cargo() {
    have cargo || { echo "cargo was not found: install Rust from https://rustup.rs" >&2; return 1; }
}

need_cmake() {
    local oldest=3.22 found
    found=$(cmake --version 2>/dev/null | awk 'NR == 1 { print $3 }') || true
    if ! printf '%s\n' $oldest "${found:-0}" | sort --check=quiet --version-sort; then
        pip_install "cmake>=$oldest"
        expose cmake ctest cpack
        hash -r
    fi
    have ninja || { pip_install ninja; expose ninja; }
}

# The compiler and CUDA's headers, which work without a GPU.
need_nvcc() {
    have nvcc && return
    pip_install nvidia-{cuda-{nvcc,runtime,cccl,crt},nvvm}'==13.0.*'
    PATH=$(echo "$tools"/venv/lib/python*/site-packages/nvidia/cu13/bin):$PATH
}

need_python_tools() {
    cmp -s scripts/lib/requirements.txt "$tools/requirements.txt" && return
    pip_install --requirement scripts/lib/requirements.txt
    cp scripts/lib/requirements.txt "$tools/"
}

# The oldest release that the adapter is for, which is run, and the newest, which is only compiled against.
need_pytorch() {
    local oldest=2.11.0 newest=2.16.0 folder=$tools/pytorch
    [ -e "$folder/$oldest-$newest" ] && return
    rm -rf "$folder"
    pip_install --no-compile --target "$folder/oldest" "torch==$oldest" numpy
    pip_install --no-compile --target "$folder/newest" --no-deps "torch==$newest"
    touch "$folder/$oldest-$newest"
}

build_release() {
    need_cargo
    cargo build --release --workspace --locked
}

# install_package BINARIES FOLDER: the Python package, made of binaries that are already built.
install_package() {
    rm -rf "$2"
    pip_install --no-compile --target "$2" --config-settings "cmake.define.CUDAPOOL_PREBUILT=$1" "$root"
}
