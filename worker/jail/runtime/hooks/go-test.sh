# shellcheck shell=sh
# usage: go-test.sh REPORT PROGRAM [ARGUMENT...]
# Runs a Go test program as `go test -v` does, and writes what it says of each test as JUnit XML.
report=$1 program=$2
shift 2
work=$(mktemp -d) || exit
{
    "$program" -test.v -test.paniconexit0 "$@"
    echo $? >"$work/status"
} | tee "$work/said"
LC_ALL=C awk '
function escaped(text) {
    gsub(/&/, "\\&amp;", text); gsub(/</, "\\&lt;", text); gsub(/"/, "\\&quot;", text)
    gsub(/[\001-\010\013-\037]/, "", text); gsub(/\n/, "\\&#10;", text)
    return text
}
# A test that prints no line end has the next heading on its last line.
match($0, /=== (RUN|CONT|NAME) +[^ ]+$/) {
    current = $NF
    if (!(current in result)) { order[++count] = current; result[current] = "" }
    next
}
/--- (PASS|FAIL|SKIP): [^ ]+ \([0-9.]+s\)$/ && $(NF - 1) in result {
    result[$(NF - 1)] = $(NF - 2)
    next
}
/^ +[^ ]/ && length(said[current]) < 2000 {
    sub(/^ +/, "")
    said[current] = said[current] (said[current] == "" ? "" : "\n") $0
}
END {
    print "<testsuite>"
    for (n = 1; n <= count; n++) {
        name = order[n]
        kind = result[name] == "FAIL:" ? "failure" : result[name] == "SKIP:" ? "skipped" : "error"
        if (result[name] == "") said[name] = "the program ended before this test did"
        printf "<testcase name=\"%s\">", escaped(name)
        if (result[name] != "PASS:") printf "<%s message=\"%s\"/>", kind, escaped(said[name])
        print "</testcase>"
    }
    print "</testsuite>"
}' "$work/said" >"$report"
read -r status <"$work/status"
exit "${status:-1}"
