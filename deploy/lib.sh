# shellcheck shell=bash
# What the project's scripts share: messages, privilege, and tools kept in a per-user cache.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/mayfly

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Prints the comment at the top of the running script, as its help.
print_header() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "'$1' needs root, and sudo is not installed. Run this as root."
    fi
}

# Like as_root, for a command that makes jails. Under systemd it gets a cgroup of its own, with
# every controller. MAYFLY_* variables are passed on.
as_jailer() {
    local name scope=() keep=()
    [[ ! -d /run/systemd/system ]] ||
        scope=(systemd-run --quiet --scope --collect --property Delegate=yes)
    ((EUID == 0)) || for name in "${!MAYFLY_@}"; do keep+=("--preserve-env=$name"); done
    as_root "${keep[@]}" "${scope[@]}" "$@"
}

# install_packages GROUP... installs what is missing from those groups of deploy/packages.txt.
install_packages() {
    local group package program missing=()
    if ! command -v apt-get >/dev/null; then
        say "This is not a Debian system: install the equivalents of deploy/packages.txt yourself"
        return
    fi
    while read -r group package program; do
        [[ " $* " == *" $group "* && ! -f /usr/bin/$program ]] || continue
        [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>&1) == installed* ]] ||
            missing+=("$package")
    done <"$root/deploy/packages.txt"
    ((${#missing[@]})) || return 0

    say "Installing with apt-get: ${missing[*]}"
    as_root apt-get update -qq || say "Some package lists could not be updated; trying without"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null ||
        die "apt-get could not install them; the cause is above."
    # Debian starts a server when it is installed. Only the programs are wanted here.
    for package in "${missing[@]}"; do
        if [[ -d /run/systemd/system && $package =~ ^(redis-server|prometheus|docker-registry)$ ]]; then
            as_root systemctl disable --quiet --now "$package"
        fi
    done
}

# build FOLDER [CMAKE OPTION...] configures and builds, showing only warnings and errors.
build() {
    say "Building in $1"
    cmake -S "$root" -B "$root/$1" -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF \
        "${@:2}" >/dev/null && cmake --build "$root/$1" --parallel "$(nproc)"
}

# cached NAME RECIPE COMMAND... prints the path of a folder that COMMAND FOLDER has filled. It is
# filled once for each content of the file RECIPE, and again if an earlier try was interrupted.
cached() {
    local folder
    folder=$cache/$1-$(sha256sum <"$2" | cut -c1-12)
    shift 2
    mkdir -p "$cache"
    (
        flock 9
        [[ -e $folder/.complete ]] && exit
        rm -rf "$folder"
        "$@" "$folder" >&2 9>&- && touch "$folder/.complete"
    ) 9>"$folder.lock" || die "could not prepare $folder; the cause is above."
    echo "$folder"
}

fetch_kafka() {
    command -v mvn >/dev/null || die "Maven is not installed. Run deploy/quickstart."
    say "Fetching Apache Kafka with Maven into $1"
    local log
    log=$(mvn --quiet --batch-mode --file "$root/deploy/kafka/pom.xml" -DoutputDirectory="$1" \
        -DmarkersDirectory="$1" dependency:copy-dependencies 2>&1) || die "Maven failed: $log"
}

# Prints the folder that holds the broker's jars.
kafka_jars() {
    cached kafka "$root/deploy/kafka/pom.xml" fetch_kafka
}

make_venv() {
    say "Installing the Python test tools into $1"
    /usr/bin/python3 -m venv "$1" &&
        "$1/bin/pip" install --quiet --requirement "$root/tests/requirements.txt"
}

# Prints the folder of the virtual environment that holds the test tools.
python_tools() {
    cached venv "$root/tests/requirements.txt" make_venv
}

make_conda_tools() {
    say "Installing test tools from conda-forge into $1"
    "$(conda_client)" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
        --file "$root/tests/conda-packages.txt" >/dev/null
}

conda_client() {
    command -v micromamba || command -v mamba || command -v conda
}

# Makes $cache/tools lead to the programs and libraries that Debian lacks.
conda_tools() {
    local folder
    folder=$(cached conda "$root/tests/conda-packages.txt" make_conda_tools) &&
        ln -sfnT "$folder" "$cache/tools"
}

# Harbor needs a newer Python than Debian's.
make_harness_venv() {
    say "Installing the agent harnesses into $1"
    conda_tools && "$cache/tools/bin/python3" -m venv "$1" &&
        "$1/bin/pip" install --quiet --no-compile --requirement "$root/tests/agent-requirements.txt"
}

# Prints the folder of the virtual environment that holds the agent harnesses.
harness_tools() {
    cached harnesses "$root/tests/agent-requirements.txt" make_harness_venv
}
