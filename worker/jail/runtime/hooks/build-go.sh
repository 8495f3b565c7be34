# shellcheck shell=sh
# Builds a Go program, or with $tests set, the tests of the package in the working directory.
export PATH="$PATH:/usr/local/go/bin"

# Most of the go command's time goes to finding that the standard library is up to date. One file
# that needs nothing else can do without it. If that fails, the go command says why.
is_lone_file() {
    [ -z "$tests" ] && [ $# = 0 ] && [ -e "$PREPARED/tools" ] && [ ! -e go.mod ] &&
        [ ! -e go.work ] && ! grep -q '^//go:debug' "$SOURCE" &&
        ! env | grep -E '^(C?GO|PATH=)' | grep -qvxFf "$PREPARED/env" -e "GOMEMLIMIT=$GOMEMLIMIT" \
            -e "GOMAXPROCS=$GOMAXPROCS"
}
if is_lone_file "$@"; then
    read -r tools <"$PREPARED/tools"
    GOGC=400 "$tools/compile" -p main -complete -dwarf=false -importcfg "$PREPARED/public" -pack \
        -o /tmp/main.a "./$SOURCE" >/dev/null 2>&1 &&
        GOGC=400 "$tools/link" -w -importcfg "$PREPARED/all" -o "$OUT/main" /tmp/main.a \
            >/dev/null 2>&1 && exit 0
fi

# Go writes to its cache, so each build gets its own, made of links to the prepared one.
if [ -d "$PREPARED/go-build" ]; then
    cp -Rs "$PREPARED/go-build" /tmp/go-build
    rm -f /tmp/go-build/trim.txt
    date +%s >/tmp/go-build/trim.txt
fi
export GOCACHE=/tmp/go-build GOTOOLCHAIN=local GOPROXY=off

if [ "$tests" ]; then
    [ -e go.mod ] || go mod init solution 2>/dev/null
    go test -c -o "$OUT/main" "$@"
    exit
fi
# Sources have to follow the flags.
given=$#
for argument; do
    case $argument in *.go) ;; *) set -- "$@" "$argument" ;; esac
done
set -- "$@" "$SOURCE"
left=$given
for argument; do
    [ $((left -= 1)) -ge 0 ] || break
    case $argument in *.go) set -- "$@" "$argument" ;; esac
done
shift $given
exec go build -buildmode=exe -o "$OUT/main" "$@"
