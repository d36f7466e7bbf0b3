# shellcheck shell=bash
# The set-up that the scripts share: install what is missing, build, and stage an install.
# In a bundle all of that has been done, so these functions only point at the result.
#
#   GPUDX_MESON_ARGS   more options for `meson setup`, such as -Dcuda=disabled
#   GPUDX_JOBS         how many compilers run at once; the default is one a CPU

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
jobs=${GPUDX_JOBS:-$(nproc)}
python=python3

build_packages=(
	gcc g++ libc6-dev meson ninja-build pkg-config protobuf-c-compiler libprotobuf-c-dev
	libuv1-dev libjansson-dev libmicrohttpd-dev libopenblas-dev libcmocka-dev libsystemd-dev
	libinih-dev libpcap-dev python3-dev libfabric-dev libibverbs-dev zlib1g-dev
	libfftw3-dev libpng-dev libopenmpi-dev libmpich-dev libnl-3-dev libxdp-dev libbpf-dev clang
	libdpdk-dev
)

say() {
	printf '==> %s\n' "$*" >&2
}

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

wrong_usage() {
	printf '%s: %s; try --help\n' "${0##*/}" "$*" >&2
	exit 2
}

in_bundle() {
	[[ -f $root/VERSION && ! -f $root/meson.build ]]
}

version() {
	if in_bundle; then
		cat "$root/VERSION"
	else
		sed -n "s/^  version: '\(.*\)',$/\1/p" "$root/meson.build"
	fi
}

# Answers an option that the script itself does not know. Its help is its opening comment.
common_option() {
	case $1 in
	-h | --help) sed -n '2,/^[^#]/s/^# \?//p' "$0" ;;
	--version) echo "gpudx $(version)" ;;
	*) wrong_usage "unknown argument '$1'" ;;
	esac
	exit 0
}

# Shows a command's output only if it fails, and then without ninja's progress lines.
quietly() {
	local output

	output=$("$@" 2>&1) && return
	grep -vE '^\[[0-9]+/[0-9]+\] ' <<<"$output" >&2
	return 1
}

need_packages() {
	local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q)

	in_bundle && return
	if ! command -v apt-get >/dev/null; then
		say "No apt here, so assuming that the equivalents of these are installed: $*"
		return
	fi
	for package; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0

	if ((EUID != 0)); then
		command -v sudo >/dev/null ||
			die "there is no sudo, so ask root to run: apt-get install ${missing[*]}"
		apt=(sudo "${apt[@]}")
	fi
	say "Installing with apt: ${missing[*]}"
	# One dead third-party source fails an update, though the distribution's own lists came.
	quietly "${apt[@]}" update || say "Going on with the package lists that apt has"
	quietly "${apt[@]}" install -y --no-install-recommends -o DPkg::Lock::Timeout=300 \
		"${missing[@]}" || die "apt could not install: ${missing[*]}"
}

# For a package that would start a service if it were installed. Its dependencies are left out.
need_unpacked() {
	local dir=$root/build/unpacked/$1

	in_bundle && return
	command -v apt-get >/dev/null || return 0
	if [[ ! -d $dir ]]; then
		say "Unpacking into build/unpacked: $1"
		rm -rf "$dir.new"
		mkdir -p "$dir.new"
		(
			cd "$dir.new"
			apt-get download "$1" &>/dev/null ||
				{ quietly apt-get -q update && quietly apt-get -q download "$1"; } &&
				dpkg-deb -x ./*.deb . && rm ./*.deb
		) || die "apt could not download $1: run apt-get update as root"
		mv "$dir.new" "$dir"
	fi
	PATH=$dir/usr/bin:$PATH
}

# need_conda NAME=VERSION[,OTHER...] puts a package in build/conda/NAME, with no dependencies but
# the others. With no micromamba it is left out, and the tests that need it say so.
need_conda() {
	local dir=$root/build/conda/${1%%=*} packages

	in_bundle && return
	[[ $(cat "$dir/wanted" 2>/dev/null) == "$1" ]] && return
	if ! command -v micromamba >/dev/null; then
		say "No micromamba, so going on without $1 from conda-forge"
		return
	fi
	say "Installing from conda-forge into build/conda: $1"
	# In place, since its libraries are told where they are.
	rm -rf "$dir"
	IFS=, read -ra packages <<<"$1"
	quietly micromamba create -y --no-deps --override-channels -c conda-forge -p "$dir" \
		"${packages[@]}" || die "micromamba could not install $1"
	echo "$1" >"$dir/wanted"
}

# Installs scripts/requirements/NAME.txt, for each NAME, into .venv, and points $python there.
need_python() {
	local name wanted venv=$root/.venv

	in_bundle && return
	python=$venv/bin/python3
	if ! [[ -x $python && -x $venv/bin/pip ]]; then
		python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv ca-certificates
		quietly python3 -m venv --clear "$venv" || die "cannot make $venv"
	fi
	for name; do
		wanted=$root/scripts/requirements/$name.txt
		cmp -s "$wanted" "$venv/$name.txt" && continue
		say "Installing from PyPI into .venv: $(grep -v '^#' "$wanted" | paste -sd ' ')"
		quietly "$python" -m pip install -r "$wanted" || die "pip could not install $wanted"
		cp "$wanted" "$venv/$name.txt"
	done
}

find_nvcc() {
	command -v nvcc || command -v /usr/local/cuda/bin/nvcc
}

# Ampere, Hopper and this machine's own GPUs, as far as its nvcc knows them.
gpu_generations() {
	{
		printf '%s\n' 80 90
		nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d . || true
	} | grep -Fxf <("$1" --list-gpu-code | sed 's/^sm_//') | sort -nu | paste -sd ,
}

# compile NAME [MESON_OPTION...] builds in build/NAME, from scratch if the options have changed.
compile() {
	local name=$1 dir=$root/build/$1 nvcc extra
	local options=("--prefix=$dir/stage" --libdir=lib -Dtests=true)

	need_packages "${build_packages[@]}"
	if nvcc=$(find_nvcc); then
		options+=("-Dgpu_arch=$(gpu_generations "$nvcc")")
	fi
	read -ra extra <<<"${GPUDX_MESON_ARGS:-}"
	options+=("${extra[@]}" "${@:2}")

	if [[ $(cat "$dir/options" 2>/dev/null) != "${options[*]}" ]]; then
		[[ $nvcc ]] || say "No nvcc, so building without kernels"
		rm -rf "$dir"
		quietly meson setup "${options[@]}" "$dir" "$root" || die "cannot configure build/$name"
		echo "${options[*]}" >"$dir/options"
	fi
	say "Building in build/$name"
	quietly ninja -C "$dir" -j "$jobs" -k 0 || die "the build in build/$name failed"
}

# stage NAME [MESON_OPTION...] compiles and installs, then sets GPUDX_PREFIX and the paths to match.
stage() {
	if in_bundle; then
		GPUDX_PREFIX=$root
		"$root/scripts/unpack"
	else
		GPUDX_PREFIX=$root/build/$1/stage
		compile "$@"
		# Afresh, so that no test finds a program that is no longer built.
		rm -rf "$GPUDX_PREFIX"
		quietly env -u DESTDIR meson install -C "$root/build/$1" --no-rebuild ||
			die "cannot install to $GPUDX_PREFIX"
	fi
	export GPUDX_PREFIX PATH=$GPUDX_PREFIX/bin:$PATH
	export PYTHONPATH=$GPUDX_PREFIX/lib/python3/dist-packages${PYTHONPATH:+:$PYTHONPATH}
}
