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

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "'$1' needs root, and sudo is not installed. Run this as root."
    fi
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
    mvn --quiet --batch-mode --file "$root/deploy/kafka/pom.xml" dependency:copy-dependencies \
        -DoutputDirectory="$1" -DmarkersDirectory="$1"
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
